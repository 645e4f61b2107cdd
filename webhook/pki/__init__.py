"""Certificates: issuing, storing and serving them."""
