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
{{- $guards := (include "berth.guards" $settings | fromJson).guards }}
{{- /* Each policy that sees a pod costs the API server a conversion, so no pod is seen by more than one. */}}
{{- $policies := list (dict "name" "tenants" "labelled" (ternary "Exists" "" $requires)) }}
{{- if $requires }}{{ $policies = append $policies (dict "name" "no-policy" "labelled" "DoesNotExist" "closed" true) }}{{ end }}
{{- range $policies }}
{{- if or .closed (not $.Values.priorityClassName) }}
---
# What tenants may not do, whether or not Berth is called. It runs inside the API server.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-{{ .name }}
  labels: {{- include "berth.labels" (list $ "server") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {operations: [CREATE{{ if .closed }}, UPDATE{{ end }}], apiGroups: [""], apiVersions: [v1], resources: [pods]}
    namespaceSelector: {{ include "berth.namespaceSelector" (list $ list dict .labelled) }}
  matchConditions:
  # The API server converts the pod once for this, and three times more if it goes on to the validations.
  - name: may-be-refused
    expression: |-
      object.spec.?priorityClassName.orValue("") == {{ toJson $name }}
      {{- if .closed }}{{ printf "|| %s" $isBerths | nindent 6 }}{{ end }}
      {{- if and .closed $guards }}
      || (has(object.metadata.annotations) && [object.metadata.annotations].exists(annotations, false
        {{- range $guards }} || {{ .test }}{{ end }}))
      {{- end }}
  validations:
  {{- if not $.Values.priorityClassName }}
  - expression: oldObject != null || object.spec.?priorityClassName.orValue("") != {{ toJson $name }}
    message: "berth: the PriorityClass {{ $name }} is only for Berth's own pods"
    reason: Forbidden
  {{- end }}
  {{- if .closed }}
  {{- $exempt := printf "%s || %s" (include "berth.cel.observed" $settings) (include "berth.cel.off" $) }}
  - expression: |-
      {{- printf "oldObject != null || !%s\n|| (%s && \"system:nodes\" in request.userInfo.groups) || %s" $isBerths (include "berth.cel.mirror" $settings) $exempt | nindent 6 }}
    message: "berth: policy_required: this namespace has no label {{ $keys.POLICY }}, so it may have no worker or bandwidth pod"
    reason: Forbidden
  {{- range $guards }}
  {{- $had := printf "[oldObject.metadata.?annotations.orValue({})].exists(annotations, %s)" .test }}
  {{- with .key }}{{ $had = printf "oldObject.metadata.?annotations[?%[1]s] == object.metadata.?annotations[?%[1]s]" (toJson .) }}{{ end }}
  - expression: |-
      ![object.metadata.?annotations.orValue({})].exists(annotations, {{ .test }})
      || (oldObject != null && {{ $had }})
      || ({{ include "berth.cel.mirror" $settings }} && "system:nodes" in request.userInfo.groups) || {{ $exempt }}
    message: {{ print "berth: " .message | toJson }}
    reason: Forbidden
  {{- end }}
  # A pod may be left from before the label was removed. Berth no longer sees its updates.
  {{- $annotations := list $keys.ALLOCATION $keys.QRM_DECLARATION $settings.config.network.nicNameAllocationAnnoKey }}
  - expression: |-
      {{- printf "oldObject == null || !%s" $isBerths | nindent 6 }}
      || ({{ list $keys.DATASET $keys.PLACEMENT $keys.CLAIM | toJson }}.all(k, object.metadata.?labels[?k] == oldObject.metadata.?labels[?k])
        && {{ toJson $annotations }}.all(k, object.metadata.?annotations[?k] == oldObject.metadata.?annotations[?k]))
      || {{ $exempt }}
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
{{- end }}
