"""Other families, by Laplace's approximation and expectation propagation."""
