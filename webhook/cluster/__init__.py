"""One view of a cluster, from two sources: live and snapshot."""
