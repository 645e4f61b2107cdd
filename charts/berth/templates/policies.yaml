{{- if include "berth.enabled" . }}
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
    message: "berth: this pod is bound only with Berth's approval, and Berth did not answer"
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
{{- if or $settings.usesExtender $settings.decidesBindings }}
---
# RBAC cannot limit the right to patch nodes/status to one resource. This policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-nodes
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [nodes/status]}
  matchConditions:
  - name: is-berth
    expression: request.userInfo.username == {{ include "berth.serverUser" . | toJson }}
  variables:
  # Each item: a map before and after, and the keys in it that Berth may change.
  - name: maps
    expression: |-
      [
        [dyn(oldObject.metadata), dyn(object.metadata), dyn(["labels", "annotations", "managedFields"])],
        [dyn(oldObject).?status.orValue({}), dyn(object).?status.orValue({}), dyn(["capacity", "allocatable"])],
        {{- range $path, $allowed := dict "metadata.?labels" (values $keys.LARGEST_NIC | sortAlpha) "metadata.?annotations" (list $keys.ADVERTISED) "?status.?capacity" (list $keys.BANDWIDTH) "?status.?allocatable" (list $keys.BANDWIDTH) }}
        [dyn(oldObject).{{ $path }}.orValue({}), dyn(object).{{ $path }}.orValue({}), dyn({{ toJson $allowed }})],
        {{- end }}
      ]
  validations:
  - expression: >-
      variables.maps.all(m, [m[0], m[1]].all(side, side.all(key, key in m[2] || m[0][?key] == m[1][?key])))
    message: Berth may change only the resource {{ $keys.BANDWIDTH }}, and its own labels and annotation
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-nodes
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
spec:
  policyName: {{ $name }}-nodes
  validationActions: [Deny]
{{- end }}
{{- end }}
