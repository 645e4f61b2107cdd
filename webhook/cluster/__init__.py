"""Reading a cluster, live or from a snapshot, and writing to it."""
