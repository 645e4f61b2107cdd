# A made-up cluster, in the form that `kubectl get -o yaml` writes.
---
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels: {kubernetes.io/hostname: node-1, topology.kubernetes.io/zone: zone-a}
  annotations:
    berth.dev/nics: '[{"name": "eth0", "speed": 25000, "ipv4": ["192.0.2.1"]}]'
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels: {kubernetes.io/hostname: node-2, topology.kubernetes.io/zone: zone-a}
  annotations:
    berth.dev/nics: '[{"name": "eth0", "speed": 25000, "ipv4": ["192.0.2.2"]}]'
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-3
  labels: {kubernetes.io/hostname: node-3, topology.kubernetes.io/zone: zone-b}
  annotations:
    berth.dev/nics: '[{"name": "eth0", "speed": 25000, "ipv4": ["192.0.2.3"]}]'
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-4
  labels: {kubernetes.io/hostname: node-4, topology.kubernetes.io/zone: zone-b}
  annotations:
    berth.dev/nics: '[{"name": "eth0", "speed": 10000, "ipv4": ["192.0.2.4"]}]'
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110"}
---
apiVersion: data.fluid.io/v1alpha1
kind: Dataset
metadata: {name: imagenet, namespace: ml}
spec: {placement: Exclusive}
---
apiVersion: data.fluid.io/v1alpha1
kind: Dataset
metadata: {name: index, namespace: search}
spec: {placement: Exclusive}
---
apiVersion: data.fluid.io/v1alpha1
kind: Dataset
metadata: {name: logs, namespace: analytics}
spec: {placement: Shared}
---
apiVersion: v1
kind: Pod
metadata:
  name: index-worker-0
  namespace: search
  labels: {fluid.io/dataset: search-index, fluid.io/dataset-placement: Exclusive}
spec:
  nodeName: node-1
  containers: [{name: worker, image: example.com/worker:1}]
---
apiVersion: v1
kind: Pod
metadata:
  name: logs-worker-0
  namespace: analytics
  labels: {fluid.io/dataset: analytics-logs, fluid.io/dataset-placement: Shared}
spec:
  nodeName: node-2
  containers: [{name: worker, image: example.com/worker:1}]
---
apiVersion: v1
kind: Pod
metadata:
  name: transcode-0
  namespace: media
  annotations: {qrm.katalyst.kubewharf.io/nic_name: eth0}
spec:
  nodeName: node-4
  containers:
  - name: main
    image: example.com/transcode:1
    resources:
      limits: {resource.katalyst.kubewharf.io/net_bandwidth: 8k}
