"""Carries out a repair on a live cluster."""
