"""The cache: what Berth knows of a cluster, from watches or from a snapshot."""
