apiVersion: data.fluid.io/v1alpha1
kind: Dataset
metadata: {name: videos, namespace: ml}
spec: {placement: Exclusive}
---
# Fluid would make this from the Dataset's runtime.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: videos-worker, namespace: ml}
spec:
  replicas: 1
  serviceName: videos-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: {fluid.io/dataset: ml-videos}
  template:
    metadata:
      labels: {fluid.io/dataset: ml-videos}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
      - name: worker
        image: example.com/worker:1
