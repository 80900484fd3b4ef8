"""Every difference between the two generations of PyMC, ArviZ and Bambi. None loads on import."""
