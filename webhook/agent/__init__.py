"""The node agent that reports NICs."""
