"""Layer 1: small parts that every other layer shares."""
