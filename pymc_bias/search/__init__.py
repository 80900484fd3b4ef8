"""Forward search: the one loop, size rules, validation and checkpoints."""
