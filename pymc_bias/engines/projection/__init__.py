"""Submodels fitted to a reference model."""
