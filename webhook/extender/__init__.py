"""The scheduler extender, for the route `resource`."""
