"""The user's own PyMC and Bambi models."""
