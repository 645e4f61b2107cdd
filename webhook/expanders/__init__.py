"""The chain that mutates a pod, and one file a stage."""
