"""Layer 2: formulas and tables in, checked arrays out. Every check of data is here."""
