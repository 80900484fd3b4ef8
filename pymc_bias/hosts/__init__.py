"""Layer 4: PyMC models and ArviZ containers. Imported only when a call needs them."""
