"""What Berth does for Karpenter and Cluster Autoscaler. See docs/neighbours.md."""
