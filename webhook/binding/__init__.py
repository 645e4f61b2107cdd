"""Decides binds: the steps of a bind, the Binding and volume webhooks, and where a denied pod goes next."""
