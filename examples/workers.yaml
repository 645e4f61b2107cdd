# A Dataset with three Exclusive workers, for the nodes of a tainted pool.
apiVersion: data.fluid.io/v1alpha1
kind: Dataset
metadata: {name: photos, namespace: ml}
spec: {placement: Exclusive}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: photos-worker, namespace: ml}
spec:
  replicas: 3
  serviceName: photos-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: {fluid.io/dataset: ml-photos}
  template:
    metadata:
      labels: {fluid.io/dataset: ml-photos}
    spec:
      nodeSelector: {pool: cache}
      tolerations: [{key: cache, operator: Exists}]
      terminationGracePeriodSeconds: 0
      containers:
      - name: worker
        image: example.com/worker:1
        resources:
          requests: {cpu: "4", memory: 16Gi}
          limits: {resource.katalyst.kubewharf.io/net_bandwidth: 2k}
