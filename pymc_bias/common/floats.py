"""Bounds that keep arithmetic within the range of a float."""

TINY = 1e-300
"""Stands in for zero under a logarithm or a division."""

LARGEST_EXPONENT = 600.0
"""Floats end near exp(709); this leaves room to sum and scale the exponentials."""
