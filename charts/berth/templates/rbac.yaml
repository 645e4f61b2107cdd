{{- if .Values.enabled }}
{{- $name := include "berth.name" . }}
{{- $settings := include "berth.settings" . | fromJson }}
{{- $runtimes := list "alluxioruntimes" "jindoruntimes" "juicefsruntimes" "thinruntimes" "efcruntimes" "vineyardruntimes" "cacheruntimes" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" (list . "server" $name) | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
rules:
- {apiGroups: [""], resources: [pods, nodes, namespaces], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
- {apiGroups: [data.fluid.io], resources: [datasets], verbs: [get, list, watch]}
- {apiGroups: [data.fluid.io], resources: {{ toJson $runtimes }}, verbs: [get]}
# To check a workload's template with the priority that its pods will have.
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list]}
# To see whether a worker that has left is still wanted, and which workers should exist and do not.
- {apiGroups: [apps, apps.kruise.io], resources: [statefulsets], verbs: [get, list, watch]}
- {apiGroups: [workload.fluid.io], resources: [advancedstatefulsets], verbs: [get, list, watch]}
# To see whether a new StatefulSet adopts running pods, whose template must then stay as it is.
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
# To make their controllers retry at once, after an outage in which they could create no worker.
- {apiGroups: [apps, apps.kruise.io], resources: [statefulsets/status], verbs: [patch]}
- {apiGroups: [workload.fluid.io], resources: [advancedstatefulsets/status], verbs: [patch]}
# To see whether a worker's wait for its node keeps that node from being drained.
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [node.katalyst.kubewharf.io], resources: [customnoderesources], verbs: [list, watch]}
# So that holds count against a namespace's cap.
- {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [{{ $name | quote }}]
  verbs: [get, update]
# To see whether Fluid's own webhook is installed, and whether the emergency switch is on.
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list, watch]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
# To end the hold on that switch with which an install begins.
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [{{ $name }}-not-started], verbs: [delete]}
- {apiGroups: [""], resources: [events], verbs: [create]}
# On every route, so that Berth can take back what it wrote under another config. Policies narrow these two rights to
# its own labels, annotations, resource and startup taint, and to its scheduling gate.
- {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods, pods/status], verbs: [patch]}
{{- if $settings.decidesBinds }}
# Also on the route binding, for pods that were created on the route resource and still wait.
- {apiGroups: [""], resources: [pods/binding], verbs: [create]}
# So that a waiting worker that was overlooked or crowded out is created again. A policy narrows it to workers with no node.
- {apiGroups: [""], resources: [pods], verbs: [delete]}
{{- end }}
# To see which nodes a pod's volumes allow.
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list]}
---
{{ include "berth.binding" (list . "ClusterRole" $name $name $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "berth.metadata" (list . "server" $name) | nindent 2 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
{{- if eq .Values.certificates.mode "self" }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "berth.secret" . | quote }}], verbs: [get, update]}
{{- end }}
---
{{ include "berth.binding" (list . "Role" $name $name $name) }}
---
# Bound to nobody. It is all that explain, status, audit, plan, impact, and repair without --apply need.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-reports
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
rules:
- {apiGroups: [""], resources: [pods, nodes, namespaces, persistentvolumeclaims, persistentvolumes], verbs: [get, list]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name | quote }}], verbs: [get]}
- {apiGroups: [data.fluid.io], resources: {{ prepend $runtimes "datasets" | toJson }}, verbs: [get, list]}
- {apiGroups: [node.katalyst.kubewharf.io], resources: [customnoderesources], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list]}
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations], verbs: [list]}
- {apiGroups: [""], resources: [resourcequotas, limitranges, events], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list]}
- {apiGroups: [data.fluid.io], resources: [cacheruntimeclasses, thinruntimeprofiles], verbs: [list]}
# To follow a pod's owners, and to see whether a manifest changes their templates.
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list]}
- {apiGroups: [apps.kruise.io], resources: [statefulsets], verbs: [list]}
- {apiGroups: [batch], resources: [jobs], verbs: [list]}
- {apiGroups: [workload.fluid.io], resources: [advancedstatefulsets], verbs: [list]}
- {apiGroups: [ray.io], resources: [rayclusters], verbs: [list]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], verbs: [list]}
{{- end }}
