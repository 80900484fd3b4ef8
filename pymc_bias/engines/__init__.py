"""Layer 5: ways to score and fit regressions, behind one protocol."""
