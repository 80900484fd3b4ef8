"""What PyMC, ArviZ, Bambi and nutpie need."""
