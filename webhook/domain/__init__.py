"""Rules and values, with no I/O."""
