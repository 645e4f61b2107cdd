"""Tells a scheduler where to put a pod that Berth has denied for a reason that the scheduler cannot see."""
