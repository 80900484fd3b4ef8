"""Gaussian regression with exact LOO."""
