{{- if .Values.enabled }}
{{- $name := include "berth.name" . }}
{{- $settings := include "berth.settings" . | fromJson }}
{{- $keys := $settings.keys }}
{{- $requires := $settings.config.requirePolicy }}
{{- /* Cheaper than the webhooks' test, since the pod has been validated: an extended resource then has a limit. */}}
{{- $bandwidth := toJson $keys.BANDWIDTH }}
{{- $inLimits := printf "exists(c, has(c.resources.limits) && %s in c.resources.limits)" $bandwidth }}
{{- $isBerths := list
  (printf "(has(object.metadata.labels) && %s in object.metadata.labels)" (toJson $keys.DATASET))
  (printf "object.spec.containers.%s" $inLimits)
  (printf "(has(object.spec.initContainers) && object.spec.initContainers.%s)" $inLimits)
  (printf "(has(object.spec.overhead) && %s in object.spec.overhead)" $bandwidth)
  | join "\n|| " | printf "(%s)" }}
{{- /* Each policy that sees a pod costs the API server a conversion, so no pod is seen by more than one. */}}
{{- $groups := list (dict "name" "tenants" "policy" dict "closed" $requires "label" (dict "operator" "DoesNotExist")) }}
{{- $names := keys $settings.config.policies | sortAlpha }}
{{- range $names }}
{{- $suffix := ternary . (sha256sum . | trunc 10) (regexMatch "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$" .) }}
{{- $label := dict "operator" "In" "values" (list .) }}
{{- $groups = append $groups (dict "name" (print "policy-" $suffix) "policy" (get $settings.config.policies . | default dict) "label" $label) }}
{{- end }}
{{- $groups = append $groups (dict "name" "unknown-policy" "policy" (dict "levels" list "placements" list) "unknown" true "label" (dict "operator" "Exists")) }}
{{- range $groups }}
{{- $guards := (include "berth.guards" (list $settings .policy (not .closed)) | fromJson).guards }}
{{- $selector := include "berth.namespaceSelector" (list $ list dict) | fromJson }}
{{- $expressions := append $selector.matchExpressions (merge (dict "key" $keys.POLICY) .label) }}
{{- if and .unknown $names }}{{ $expressions = append $expressions (dict "key" $keys.POLICY "operator" "NotIn" "values" $names) }}{{ end }}
{{- $tests := list "false" }}{{ range $guards }}{{ $tests = append $tests .test }}{{ end }}
---
# What tenants may not do. It runs inside the API server, after every mutating webhook, and needs no replica of Berth.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-{{ .name }}
  labels: {{- include "berth.labels" (list $ "server") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    namespaceSelector: {{ dict "matchExpressions" $expressions | toJson }}
  {{- if not .unknown }}
  matchConditions:
  # The API server converts the pod once for this, and three times more if it goes on to the validations.
  - name: may-be-refused
    expression: |-
      object.spec.?priorityClassName.orValue("") == {{ toJson $name }}
      {{- if .closed }}{{ printf "|| %s" $isBerths | nindent 6 }}{{ end }}
      {{- include "berth.cel.of" (list "object" (join "\n  || " $tests)) | printf "|| %s" | nindent 6 }}
  {{- end }}
  variables:
  - name: exempt
    expression: |-
      {{ include "berth.cel.observed" $settings }}
      || {{ include "berth.cel.mirror" $settings | replace "\n" " " }}
      || {{ include "berth.cel.off" $ }}
  validations:
  {{- if $.Values.priorityClassName }}
  - expression: "true"  # A policy needs one, and every guard may be open.
  {{- else }}
  - expression: oldObject != null || object.spec.?priorityClassName.orValue("") != {{ toJson $name }}
    message: "berth: the PriorityClass {{ $name }} is only for Berth's own pods"
    reason: Forbidden
  {{- end }}
  {{- if .unknown }}
  - expression: oldObject != null || variables.exempt
    message: "berth: unknown_policy: the label {{ $keys.POLICY }} of this namespace names no policy"
    reason: Forbidden
  {{- end }}
  {{- if .closed }}
  - expression: |-
      {{- printf "oldObject != null || !%s\n|| variables.exempt" $isBerths | nindent 6 }}
    message: "berth: policy_required: this namespace has no label {{ $keys.POLICY }}, so it may have no worker or bandwidth pod"
    reason: Forbidden
  {{- end }}
  {{- range $guards }}
  - expression: |-
      {{- printf "!%s\n|| (oldObject != null && %s)\n|| variables.exempt" (include "berth.cel.of" (list "object" .test)) (include "berth.cel.of" (list "oldObject" .had)) | nindent 6 }}
    message: {{ print "berth: " .message | toJson }}
    reason: Forbidden
  {{- end }}
  {{- if .closed }}
  # A pod may be left from before the label was removed. Berth no longer sees its updates.
  {{- $annotations := list $keys.ALLOCATION $keys.QRM_DECLARATION $settings.config.network.nicNameAllocationAnnoKey }}
  - expression: |-
      {{- printf "oldObject == null || !%s" $isBerths | nindent 6 }}
      || ({{ list $keys.DATASET $keys.PLACEMENT $keys.CLAIM | toJson }}.all(k, object.metadata.?labels[?k] == oldObject.metadata.?labels[?k])
        && {{ toJson $annotations }}.all(k, object.metadata.?annotations[?k] == oldObject.metadata.?annotations[?k]))
      || variables.exempt
    message: "berth: policy_required: this namespace has no label {{ $keys.POLICY }}, so no pod may become a worker, or change its placement or its NIC"
    reason: Forbidden
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-{{ .name }}
  labels: {{- include "berth.labels" (list $ "server") | nindent 4 }}
spec:
  policyName: {{ $name }}-{{ .name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
