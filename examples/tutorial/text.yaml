apiVersion: data.fluid.io/v1alpha1
kind: Dataset
metadata: {name: text, namespace: ml}
spec: {placement: Exclusive}
---
# Fluid would make this from the Dataset's runtime.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: text-worker, namespace: ml}
spec:
  replicas: 1
  serviceName: text-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: {fluid.io/dataset: ml-text}
  template:
    metadata:
      labels: {fluid.io/dataset: ml-text}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
      - name: worker
        image: example.com/worker:1
