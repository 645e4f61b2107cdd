# A cache worker of the Dataset ml/imagenet, which asks for 2,000 Mbps.
apiVersion: v1
kind: Pod
metadata:
  name: imagenet-worker-0
  namespace: ml
  labels:
    fluid.io/dataset: ml-imagenet
spec:
  containers:
  - name: worker
    image: example.com/worker:1
    resources:
      limits:
        resource.katalyst.kubewharf.io/net_bandwidth: 2k
