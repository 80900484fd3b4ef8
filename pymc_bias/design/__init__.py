"""Formula and table in, checked rows out. The only user of formulaic."""
