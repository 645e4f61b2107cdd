"""A real control plane on loopback, and the means to run Berth against it."""
