"""Publishes each node's bandwidth as an extended resource. See docs/network.md."""
