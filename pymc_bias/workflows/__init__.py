"""Layer 6: the public functions and their results."""
