"""The labels, annotations and resource names that Berth reads and writes."""

INJECT = "berth.dev/inject"
APPLIED = "berth.dev/applied"
ALLOCATION = "berth.dev/allocation"
CLAIMS = "berth.dev/claims"
NICS = "berth.dev/nics"
TOUCHED = "berth.dev/touched"
ROUTE_RESOURCE = "berth.dev/placement"

DATASET = "fluid.io/dataset"
PLACEMENT = "fluid.io/dataset-placement"
DATASET_COUNT = "fluid.io/dataset-num"
DATASETS_IN_USE = "fluid.io/datasets-in-use"
FLUID_APPLICATION = "fuse.serverful.fluid.io/inject"
FLUID_GROUP = "data.fluid.io"

KATALYST = "katalyst.kubewharf.io/"
LEVEL = KATALYST + "qos_level"
BANDWIDTH = "resource.katalyst.kubewharf.io/net_bandwidth"

MAIN_CONTAINER = "kubernetes.io/main-container-name"
SHAPING = ("kubernetes.io/egress-bandwidth", "kubernetes.io/ingress-bandwidth")
HOSTNAME = "kubernetes.io/hostname"
DEFAULT_SCHEDULER = "default-scheduler"
