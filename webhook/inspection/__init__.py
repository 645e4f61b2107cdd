"""What the commands share: reading a cluster, a snapshot or manifests, the findings in them, and the terminal."""
