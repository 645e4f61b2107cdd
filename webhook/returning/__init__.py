"""Gives a recreated worker its node back. See docs/returning.md."""
