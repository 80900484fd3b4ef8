"""Layer 3: array mathematics, free of PyMC, ArviZ and pandas."""
