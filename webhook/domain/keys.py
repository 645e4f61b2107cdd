"""The labels, annotations and resource names that Berth reads and writes."""

INJECT = "berth.dev/inject"
APPLIED = "berth.dev/applied"
ALLOCATION = "berth.dev/allocation"
CLAIMS = "berth.dev/claims"
USAGE = "berth.dev/usage"  # A label and an annotation on the Lease in which a node's agent reports traffic.
NICS = "berth.dev/nics"
ENFORCEMENT = "berth.dev/enforcement"  # On a node: what its agent has read back from the kernel.
TOUCHED = "berth.dev/touched"
POLICY = "berth.dev/policy"  # A label on a namespace.
ROUTE_RESOURCE = "berth.dev/placement"

# A label. On a pod, PENDING makes the admission policy deny any Binding that has neither of the other two values.
CLAIM = "berth.dev/claim"
CLAIM_PENDING, CLAIM_GRANTED, CLAIM_NOT_NEEDED = "pending", "granted", "not-needed"
DEPARTED = "berth.dev/departed"
ALLOWED = "berth.dev/allowed"  # On a kept node's Lease: the pods that were just allowed beside the kept room.
CEILING = "berth.dev/ceiling"  # On a node's Lease.
ADVERTISED = "berth.dev/advertised"  # On a node.
PROTECTED = "berth.dev/protected"  # On a node: which of NO_SCALE_DOWN Berth has set.
WAIT_GATE = "berth.dev/wait-for-node"  # A scheduling gate on a recreated worker.
WAIT = "berth.dev/wait"  # "false" on that pod ends its wait.
KEPT = "berth.dev/kept"  # A label on a node whose room is kept for a returning worker.
NO_INVENTORY = "berth.dev/no-inventory"  # A label on a node that lost the startup taint before it reported NICs.
REPAIR = "berth.dev/repair"  # A taint and a label on the nodes that `berth repair --apply` keeps during a move.
REPAIR_LOCK = "berth.dev/repair-lock"  # An annotation on one node, while that command runs.
# Node labels with the allocatable Mbps of the largest NIC, by the `namespace_type` that restricts the choice.
LARGEST_NIC = {
    "": "berth.dev/largest-nic",
    "host_ns": "berth.dev/largest-host-nic",
    "anti_host_ns": "berth.dev/largest-non-host-nic",
}

# Cluster Autoscaler knows a startup taint by this prefix. Karpenter is told the key.
STARTUP_TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/berth"
NO_SCALE_DOWN = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt")
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
KARPENTER_INITIALIZED = "karpenter.sh/initialized"
KARPENTER_POOL = "karpenter.sh/nodepool"
# Node labels with an EC2 instance type's baseline Mbps.
PROVIDER_BANDWIDTH = ("karpenter.k8s.aws/instance-network-bandwidth", "eks.amazonaws.com/instance-network-bandwidth")

DATASET = "fluid.io/dataset"
PLACEMENT = "fluid.io/dataset-placement"
DATASET_COUNT = "fluid.io/dataset-num"
DATASETS_IN_USE = "fluid.io/datasets-in-use"
FLUID_APPLICATION = "fuse.serverful.fluid.io/inject"
FLUID_GROUP = "data.fluid.io"

KATALYST = "katalyst.kubewharf.io/"
LEVEL = KATALYST + "qos_level"
BANDWIDTH = "resource.katalyst.kubewharf.io/net_bandwidth"
QRM_DECLARATION = "qrm.katalyst.kubewharf.io/quantity-from-qrm-declaration"

MIRROR = "kubernetes.io/config.mirror"
MAIN_CONTAINER = "kubernetes.io/main-container-name"
SHAPING = ("kubernetes.io/egress-bandwidth", "kubernetes.io/ingress-bandwidth")
# CNI plug-ins' own keys, which they prefer to those above. Each is with the bits a second that one unit of it means.
CNI_SHAPING = {
    "qos.projectcalico.org/egressBandwidth": 1,
    "qos.projectcalico.org/ingressBandwidth": 1,
    "ovn.kubernetes.io/egress_rate": 10**6,
    "ovn.kubernetes.io/ingress_rate": 10**6,
}
SELECTED_NODE = "volume.kubernetes.io/selected-node"
HOSTNAME = "kubernetes.io/hostname"
KUBE_SYSTEM = "kube-system"  # No webhook or guard covers this namespace.
DEFAULT_SCHEDULER = "default-scheduler"
