"""Model bias: the posterior of δ."""
