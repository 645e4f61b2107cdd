{{- $name := include "berth.name" . }}
{{- $required := include "berth.cel.required" . }}
{{- $ours := include "berth.cel.either" (include "berth.cel.ours" .) }}
{{- $hooks := list (dict "name" "required" "policy" "Fail" "when" $required) }}
{{- $hooks = append $hooks (dict "name" "optional" "when" (printf "%s && !%s" $ours $required)) }}
{{- $hooks = append $hooks (dict "name" "namespace" "labels" (dict "berth.dev/inject" "true") "when" (printf "!%s" $ours)) }}
{{- range $index, $rule := dig "qos" "rules" list .Values.config }}
{{- with dig "match" "namespaceLabels" dict $rule }}
{{- $matches := include "berth.cel.either" (include "berth.cel.rule" (list $ $rule.match)) }}
{{- $hooks = append $hooks (dict "name" (printf "rule-%d" $index) "labels" . "when" (printf "%s && !%s" $matches $ours)) }}
{{- end }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
  {{- with .Values.webhook.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
webhooks:
{{- range $hooks }}
- name: {{ .name }}.berth.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  reinvocationPolicy: IfNeeded
  failurePolicy: {{ .policy | default "Ignore" }}
  timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
  # Berth fills in the caBundle. Left out here, it survives an upgrade.
  clientConfig:
    service: {name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}, port: 8443, path: /mutate}
  rules:
  - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  - {operations: [CREATE, UPDATE], apiGroups: [apps, apps.kruise.io], apiVersions: ["*"], resources: [statefulsets]}
  - {operations: [CREATE, UPDATE], apiGroups: [workload.fluid.io], apiVersions: ["*"], resources: [advancedstatefulsets]}
  namespaceSelector:
    {{- with .labels }}
    matchLabels: {{ toJson . }}
    {{- end }}
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ concat (list $.Release.Namespace "kube-system") $.Values.webhook.excludedNamespaces | uniq | toJson }}
  matchConditions:
  # One expression, since every condition in a list is evaluated, and the last part asks the authorizer.
  - name: concerns-berth
    expression: |-
      {{- printf "(%s)\n&& %s\n&& !%s" (include "berth.cel.changed" $) .when (include "berth.cel.off" $) | nindent 6 }}
{{- end }}
---
# Bound to nobody. Binding it is the emergency switch.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-off
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
rules:
- {apiGroups: [berth.dev], resources: [switch], verbs: [turn-off]}
