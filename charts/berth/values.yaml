# For use as a subchart. With false, nothing is rendered.
enabled: true
# The name of Berth's objects. Empty derives it from the release's name. It cannot be changed later.
fullnameOverride: ""
# On every object and pod.
commonLabels: {}

global:
  # Replaces the registry of both images.
  imageRegistry: ""

# A released chart names its own image. With the chart from a checkout, build one and name it here.
# The tag defaults to the chart's appVersion.
image:
  repository: berth
  tag: ""
  # sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Berth's config file (docs/config.md). The webhook's match conditions and the scheduler follow from it.
config: {}

# While changing config.placement.route: the route that pending pods still wait on. See docs/operating.md.
previousRoute: ""

replicas: 2
# How long a replica keeps serving after SIGTERM, while it is taken out of the Service.
drainSeconds: 10
logLevel: info
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 512Mi}
# Empty makes the chart create a class of its own, so that a full cluster still has room for Berth.
priorityClassName: ""

# For the server's and the scheduler's pods. The labels and security contexts are the agent's too.
nodeSelector: {}
tolerations: []
affinity: {}
# Empty spreads them over nodes where it can, and over zones too if `affinity` is empty.
# A constraint with no labelSelector gets the pod's own, for its revision.
topologySpreadConstraints: []
podAnnotations: {}
podLabels: {}
# On OpenShift, set the user and the group to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# For the server alone.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
initContainers: []
serviceAccount:
  annotations: {}
# For a control plane that cannot reach pods. A rollout then needs one node more than there are replicas.
hostNetwork: false
# The container's. The Service keeps these three numbers.
ports: {admission: 8443, extender: 8444, metrics: 8080}

# Gives Berth's calls to the API server a priority level other than workload-low.
flowSchema:
  enabled: false
  priorityLevel: workload-high

service:
  # A scheduler on the control plane cannot resolve Service names, and may need a fixed address.
  clusterIP: ""

webhook:
  annotations: {}
  timeoutSeconds: 5
  # For the Binding webhook. With Fail, no pod in a covered namespace is bound while Berth is down.
  bindingFailurePolicy: Ignore
  # Besides Berth's own namespace and kube-system.
  excludedNamespaces: []
  # Narrows every webhook and policy further. Nothing is guaranteed for pods in the namespaces that it leaves out.
  namespaceSelector: {}

certificates:
  # self: Berth keeps its own CA. certManager: cert-manager issues them. secret: the two Secrets below are yours.
  mode: self
  # Each holds ca.crt, tls.crt and tls.key: the server's, and the scheduler's.
  secretName: ""
  clientSecretName: ""
  # The common name that the scheduler's certificate must have.
  clientName: berth-scheduler
  # For certManager: an issuer that fills in ca.crt. Empty makes the chart create a CA and an issuer.
  issuerRef: {}

# The chart's own kube-scheduler, for the route schedulerName.
scheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    # Defaults to the cluster's version, less any vendor's suffix.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  extraArgs: []
  # The profile's plugins and pluginConfig, as in a KubeSchedulerConfiguration.
  profile: {}

# A DaemonSet that reports each node's NICs. It uses the host's network, which the restricted profile forbids.
agent:
  enabled: false
  # Also deliver the bandwidth that pods request (docs/enforcing.md). This runs the agent, as root and with NET_ADMIN.
  enforce: false
  # When enforcing: a port of the host's, or 0 for no metrics; and the agent's requests, which are its limits too.
  metricsPort: 9717
  enforcingResources: {cpu: 200m, memory: 160Mi}
  # Also read named network namespaces. This runs the agent as root, with CAP_SYS_ADMIN.
  namedNamespaces: false
  # Mbps of a NIC that reports no speed.
  defaultSpeed: 0
  include: []
  exclude: []
  nodeSelector: {}
  tolerations: [{operator: Exists}]
  resources:
    requests: {cpu: 5m, memory: 64Mi}
    limits: {memory: 160Mi}

networkPolicy:
  enabled: false
  # NetworkPolicy peers. Empty allows any.
  controlPlaneFrom: []
  metricsFrom: []

monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  # For the ServiceMonitor and the PrometheusRule, if your Prometheus selects by label.
  labels: {}
  # Where your copy of docs/troubleshooting.md is. Each alert links to its section.
  runbookUrl: docs/troubleshooting.md
