"""NUTS for our own regressions."""
