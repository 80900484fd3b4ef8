"""Comparisons of a fixed set of models."""
