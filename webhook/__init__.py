"""Berth: a mutating admission webhook and scheduler extender for Kubernetes."""

__version__ = "0.4.0"
