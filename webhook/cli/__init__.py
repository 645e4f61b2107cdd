"""Parses each command's arguments, and prints its result."""
