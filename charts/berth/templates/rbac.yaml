{{- $name := include "berth.name" . }}
{{- $settings := include "berth.settings" . | fromJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" (list . "server" $name) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
rules:
- {apiGroups: [""], resources: [pods, nodes, namespaces], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
- {apiGroups: [data.fluid.io], resources: [datasets], verbs: [get, list, watch]}
- apiGroups: [data.fluid.io]
  resources: [alluxioruntimes, jindoruntimes, juicefsruntimes, thinruntimes, efcruntimes, vineyardruntimes, cacheruntimes]
  verbs: [get]
# To see whether a worker that has left is still wanted.
- {apiGroups: [apps, apps.kruise.io], resources: [statefulsets], verbs: [get]}
- {apiGroups: [workload.fluid.io], resources: [advancedstatefulsets], verbs: [get]}
- {apiGroups: [node.katalyst.kubewharf.io], resources: [customnoderesources], verbs: [list, watch]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [{{ $name }}]
  verbs: [get, update]
# To see whether Fluid's own webhook is installed, and whether the emergency switch is on.
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list, watch]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- if $settings.usesExtender }}
- {apiGroups: [""], resources: [pods/binding], verbs: [create]}
{{- end }}
{{- if or $settings.usesExtender $settings.decidesBindings }}
- {apiGroups: [""], resources: [events], verbs: [create]}
# nodes/status also with network.advertise off, so that Berth can remove its figures. A policy narrows this right.
- {apiGroups: [""], resources: [pods/status, nodes/status], verbs: [patch]}
{{- end }}
---
{{ include "berth.binding" (list . "ClusterRole" $name $name $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "berth.metadata" (list . "server" $name) | nindent 2 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
{{- if eq .Values.certificates.mode "self" }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "berth.secret" . }}], verbs: [get, update]}
{{- end }}
{{- if $settings.runsScheduler }}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
---
{{ include "berth.binding" (list . "Role" $name $name $name) }}
