apiVersion: data.fluid.io/v1alpha1
kind: Dataset
metadata: {name: photos, namespace: ml}
spec: {placement: Exclusive}
---
# Fluid would make this from the Dataset's runtime.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: photos-worker, namespace: ml}
spec:
  replicas: 2
  serviceName: photos-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: {fluid.io/dataset: ml-photos}
  template:
    metadata:
      labels: {fluid.io/dataset: ml-photos}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
      - name: worker
        image: example.com/worker:1
        resources:
          limits: {resource.katalyst.kubewharf.io/net_bandwidth: 2k}
