# For use as a subchart. With false, nothing is rendered.
enabled: true
# The name of Berth's objects. Empty derives it from the release's name. It cannot be changed later.
fullnameOverride: ""
# On every object and pod.
commonLabels: {}

global:
  # Replaces the image's registry.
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

# Berth's config file (docs/config.md). The webhook's match conditions follow from it.
config: {}

replicas: 2
# How long a replica keeps serving after SIGTERM, while it is taken out of the Service.
drainSeconds: 10
logLevel: info
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 512Mi}
# Empty makes the chart create a class of its own, so that a full cluster still has room for Berth.
priorityClassName: ""

# For the server's pods. The labels and security contexts are the agent's too.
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

# Berth's calls decide binds, so they do not queue in workload-low with those of every other service account.
flowSchema:
  enabled: true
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
  # self: Berth keeps its own CA. certManager: cert-manager issues them. secret: the Secret below is yours.
  mode: self
  # It holds ca.crt, tls.crt and tls.key.
  secretName: ""
  # On the route resource: the common name that the scheduler's client certificate must have.
  clientName: berth-scheduler
  # For certManager: an issuer that fills in ca.crt. Empty makes the chart create a CA and an issuer.
  issuerRef: {}

# A DaemonSet that reports each node's NICs and traffic. It uses the host's network, which the restricted profile forbids.
agent:
  enabled: false
  # Also deliver the bandwidth that pods request (docs/enforcing.md). This runs the agent, as root and with NET_ADMIN.
  enforce: false
  # When enforcing: a port of the host's. Its metrics name pods, and anyone who can reach the node can read them.
  # 0 opens none. null is 9717 if monitoring.serviceMonitor is on, and otherwise none.
  metricsPort: null
  # When enforcing: the agent's requests, which are its limits too.
  enforcingResources: {cpu: 200m, memory: 160Mi}
  # Also read named network namespaces. This runs the agent as root, with CAP_SYS_ADMIN.
  namedNamespaces: false
  # Mbps of a NIC that reports no speed. For instance types of different sizes, use config.network.links.
  defaultSpeed: 0
  include: []
  exclude: []
  nodeSelector: {}
  tolerations: [{operator: Exists}]
  resources:
    requests: {cpu: 10m, memory: 80Mi}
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
