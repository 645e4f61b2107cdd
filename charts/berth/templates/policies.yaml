{{- if .Values.enabled }}
{{- $name := include "berth.name" . }}
{{- $settings := include "berth.settings" . | fromJson }}
{{- $keys := $settings.keys }}
{{- if and $settings.decidesBindings (eq $settings.config.placement.mode "enforce") }}
---
# Keeps Berth's own pods from being bound while Berth does not answer. It runs inside the API server.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-claims
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
    - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings]}
    namespaceSelector: {{ include "berth.namespaceSelector" (list . $settings.config.placement.observeNamespaces dict) }}
    # Only Bindings that Berth has not labelled.
    objectSelector:
      matchExpressions:
      - {key: {{ $keys.CLAIM }}, operator: NotIn, values: [{{ $keys.CLAIM_GRANTED }}, {{ $keys.CLAIM_NOT_NEEDED }}]}
  validations:
  - expression: |-
      params.metadata.name != object.metadata.name
      || request.userInfo.username == {{ include "berth.serverUser" . | toJson }} || {{ include "berth.cel.off" . }}
    message: "berth: this pod is bound only with Berth's approval, and Berth did not answer{{ if $settings.config.requirePolicy }}, or its namespace has lost the label {{ $keys.POLICY }}{{ end }}"
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-claims
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
spec:
  policyName: {{ $name }}-claims
  validationActions: [Deny]
  # With no namespace here, the policy runs once for each such pod in the Binding's namespace.
  paramRef:
    selector:
      matchLabels: { {{- $keys.CLAIM }}: {{ $keys.CLAIM_PENDING -}} }
    parameterNotFoundAction: Allow
{{- end }}
{{- $accounts := list (include "berth.serverUser" .) (include "berth.cleanupUser" .) | toJson }}
{{- $notCleanup := dict "expression" (printf "request.userInfo.username != %s" (include "berth.cleanupUser" . | toJson)) "message" "Berth's cleanup may change nothing while Berth is installed" | toJson }}
---
# RBAC cannot limit the right to patch nodes to a few fields. This policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-nodes
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status]}
  matchConditions:
  - name: is-berth
    expression: request.userInfo.username in {{ $accounts }}
  variables:
  # Each item: a map before and after, and the keys in it that Berth may change.
  - name: maps
    expression: |-
      [
        [dyn(oldObject.metadata), dyn(object.metadata), dyn(["labels", "annotations", "managedFields"])],
        [dyn(oldObject).?status.orValue({}), dyn(object).?status.orValue({}), dyn(["capacity", "allocatable"])],
        [dyn(oldObject).?spec.orValue({}), dyn(object).?spec.orValue({}), dyn(["taints"])],
        {{- range $path, $allowed := dict "metadata.?labels" (concat (values $keys.LARGEST_NIC | sortAlpha) (list $keys.KEPT $keys.NO_INVENTORY)) "metadata.?annotations" (concat (list $keys.ADVERTISED $keys.PROTECTED) $keys.NO_SCALE_DOWN) "?status.?capacity" (list $keys.BANDWIDTH) "?status.?allocatable" (list $keys.BANDWIDTH) }}
        [dyn(oldObject).{{ $path }}.orValue({}), dyn(object).{{ $path }}.orValue({}), dyn({{ toJson $allowed }})],
        {{- end }}
      ]
  - {name: oldTaints, expression: "dyn(oldObject).?spec.?taints.orValue([])"}
  - {name: taints, expression: "dyn(object).?spec.?taints.orValue([])"}
  - {name: oldNotes, expression: "oldObject.metadata.?annotations.orValue({})"}
  - {name: notes, expression: "object.metadata.?annotations.orValue({})"}
  validations:
  - {{ $notCleanup }}
  - expression: >-
      variables.maps.all(m, [m[0], m[1]].all(side, side.all(key, key in m[2] || m[0][?key] == m[1][?key])))
    message: Berth may change only the resource {{ $keys.BANDWIDTH }}, and its own labels and annotations
  - expression: >-
      variables.taints == variables.oldTaints
      || variables.taints == variables.oldTaints.filter(taint, taint.key != {{ toJson $keys.STARTUP_TAINT }})
    message: Berth may change only one taint, by removing {{ $keys.STARTUP_TAINT }}
  # A mark may be added, or removed if Berth's record names it. The record gains a name only with the mark.
  - expression: >-
      {{ toJson $keys.NO_SCALE_DOWN }}.all(key, key in variables.oldNotes
      ? (variables.oldNotes[?{{ toJson $keys.PROTECTED }}].orValue("").contains(key)
        || (variables.notes[?key] == variables.oldNotes[?key] && !variables.notes[?{{ toJson $keys.PROTECTED }}].orValue("").contains(key)))
      : variables.notes[?key].orValue("true") == "true")
    message: Berth may change only those marks against scale-down that it has made
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-nodes
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
spec:
  policyName: {{ $name }}-nodes
  validationActions: [Deny]
---
# RBAC cannot limit the right to patch pods to one scheduling gate, or that to delete them to waiting workers. This policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-pods
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE, DELETE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/eviction]}
  matchConditions:
  - name: is-berth
    expression: request.userInfo.username in {{ $accounts }}
  validations:
  - {{ $notCleanup }}
  # Other webhooks edit the same update, and this cannot tell their edits from Berth's. So it fixes only the containers.
  # Berth could have set the rest when it admitted the pod.
  - expression: |-
      request.operation == "DELETE" || [dyn(oldObject).spec].all(old, [dyn(object).spec].all(new,
        old.?schedulingGates.orValue([]).exists(gate, gate.name == {{ toJson $keys.WAIT_GATE }})
        && new.?schedulingGates.orValue([]) == old.schedulingGates.filter(gate, gate.name != {{ toJson $keys.WAIT_GATE }})
        && new.containers == old.containers && new.?initContainers == old.?initContainers))
    message: Berth may change only one thing in a pod, by removing the scheduling gate {{ $keys.WAIT_GATE }}
  - expression: |-
      request.operation != "DELETE"
      || (!dyn(oldObject).spec.?nodeName.hasValue() && oldObject.metadata.?labels[?{{ toJson $keys.DATASET }}].hasValue())
    message: Berth may delete only a worker that has no node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-pods
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
spec:
  policyName: {{ $name }}-pods
  validationActions: [Deny]
{{- end }}
