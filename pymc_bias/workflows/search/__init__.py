"""Forward search and its validation."""
