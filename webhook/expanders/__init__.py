"""The chain of stages that mutates a pod. Each stage has a file of its own."""
