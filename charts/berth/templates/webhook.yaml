{{- if .Values.enabled }}
{{- $name := include "berth.name" . }}
{{- $settings := include "berth.settings" . | fromJson }}
{{- $required := include "berth.cel.required" $settings }}
{{- $inScope := include "berth.cel.either" (include "berth.cel.inScope" $settings) }}
{{- $labelled := ternary "Exists" "" $settings.config.requirePolicy }}
{{- $hooks := list (dict "name" "required" "policy" "Fail" "mutates" true "when" $required) }}
{{- $hooks = append $hooks (dict "name" "optional" "mutates" true "when" (printf "%s && !%s" (include "berth.cel.either" (include "berth.cel.optional" $settings)) $required) "otherwise" (include "berth.cel.reapplied" $settings)) }}
{{- $hooks = append $hooks (dict "name" "workloads" "warns" true "when" $inScope) }}
{{- $hooks = append $hooks (dict "name" "namespace" "mutates" true "warns" true "labels" (dict $settings.keys.INJECT "true") "when" (printf "!%s" $inScope)) }}
{{- /* A policy gives every pod in its namespace a default level. tenants.yaml refuses those that need it and lack it. */}}
{{- $hooks = append $hooks (dict "name" "policy" "pods" true "warns" true "labelled" "Exists" "when" (printf "!%s" $inScope)) }}
{{- range $index, $rule := $settings.config.qos.rules }}
{{- with ($rule.match | default dict).namespaceLabels }}
{{- $matches := include "berth.cel.either" (include "berth.cel.rule" (list $settings $rule.match)) }}
{{- $hooks = append $hooks (dict "name" (printf "rule-%d" $index) "mutates" true "warns" true "labels" . "when" (printf "%s && !%s" $matches $inScope)) }}
{{- end }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name | quote }}
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
  # AKS otherwise edits each namespaceSelector, and Helm 4 then fails the next upgrade on that conflict.
  annotations: {{ merge (dict) .Values.webhook.annotations (dict "admissions.enforcer/disabled" "true") | toJson }}
webhooks:
{{- range $hooks }}
- name: {{ .name }}.berth.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  reinvocationPolicy: IfNeeded
  failurePolicy: {{ .policy | default "Ignore" }}
  timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
  # Berth fills in the caBundle. Because the chart leaves it out, an upgrade keeps it.
  clientConfig:
    service: {name: {{ $name | quote }}, namespace: {{ $.Release.Namespace | quote }}, port: 8443, path: /mutate}
  rules:
  {{- if or .mutates .pods }}
  - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  {{- end }}
  {{- if .mutates }}
  - {operations: [CREATE, UPDATE], apiGroups: [apps, apps.kruise.io], apiVersions: ["*"], resources: [statefulsets]}
  - {operations: [CREATE, UPDATE], apiGroups: [workload.fluid.io], apiVersions: ["*"], resources: [advancedstatefulsets]}
  {{- end }}
  {{- if .warns }}
  - {operations: [CREATE, UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments, daemonsets]}
  - {operations: [CREATE, UPDATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs]}
  {{- end }}
  namespaceSelector: {{ include "berth.namespaceSelector" (list $ list .labels (.labelled | default $labelled)) }}
  matchConditions:
  # A single expression: the API server evaluates every condition in a list, and the authorizer check is slow.
  - name: concerns-berth
    expression: |-
      {{- printf "((%s)\n? %s\n: %s)\n&& !%s && !%s" (include "berth.cel.changed" $settings) .when (.otherwise | default "false") (include "berth.cel.mirror" $settings) (include "berth.cel.off" $) | nindent 6 }}
{{- end }}
{{- if $settings.decidesBindings }}
# A Binding does not show its pod's labels, so this one gets them all. The policy in policies.yaml fails closed.
- name: binding.berth.dev
  admissionReviewVersions: [v1]
  sideEffects: NoneOnDryRun
  reinvocationPolicy: IfNeeded
  failurePolicy: {{ ternary "Ignore" .Values.webhook.bindingFailurePolicy (eq $settings.config.placement.mode "observe") }}
  timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
  clientConfig:
    service: {name: {{ $name | quote }}, namespace: {{ .Release.Namespace | quote }}, port: 8443, path: /binding}
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings]}
  namespaceSelector: {{ include "berth.namespaceSelector" (list . list dict $labelled) }}
  matchConditions:
  # Berth's extender has reserved before it posts a Binding.
  - name: concerns-berth
    expression: |-
      request.userInfo.username != {{ include "berth.serverUser" . | toJson }} && !{{ include "berth.cel.off" . }}
{{- end }}
{{- if $settings.decidesBinds }}
# A scheduler binds a WaitForFirstConsumer volume before the pod. It does so by one of these two writes. A tenant can
# make the second too, so Berth is called only for someone who may bind the pod.
- name: volume.berth.dev
  admissionReviewVersions: [v1]
  sideEffects: NoneOnDryRun
  failurePolicy: Ignore
  timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
  clientConfig:
    service: {name: {{ $name | quote }}, namespace: {{ .Release.Namespace | quote }}, port: 8443, path: /volume}
  rules:
  - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [persistentvolumes, persistentvolumeclaims]}
  namespaceSelector: {{ include "berth.namespaceSelector" (list . list dict $labelled) }}
  matchConditions:
  - name: concerns-berth
    expression: |-
      {{- $selected := printf "metadata.?annotations[?%s]" (toJson $settings.keys.SELECTED_NODE) }}
      (request.kind.kind == "PersistentVolume"
      ? has(object.spec.nodeAffinity) && object.spec.?claimRef.?uid.hasValue() && !oldObject.spec.?claimRef.?uid.hasValue()
        && !(object.spec.claimRef.?namespace.orValue("") in {{ concat (list .Release.Namespace "kube-system") .Values.webhook.excludedNamespaces | toJson }})
      : object.{{ $selected }}.hasValue() && object.{{ $selected }} != oldObject.{{ $selected }})
      && !(request.userInfo.username in ["system:kube-controller-manager", "system:serviceaccount:kube-system:persistent-volume-binder"])
      && authorizer.group("").resource("pods").subresource("binding")
        .namespace(request.kind.kind == "PersistentVolume" ? object.spec.claimRef.?namespace.orValue("") : request.namespace).check("create").allowed()
      && !{{ include "berth.cel.off" . }}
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
{{- /* Only Helm itself can look up. Tools that render the chart would run this hook again at each sync. */}}
{{- if and .Release.IsInstall (lookup "v1" "Namespace" "" "kube-system") }}
{{- if not (lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" $name) }}
---
# Holds the switch on until the first replica has started and deletes this. An install that cannot start blocks nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-not-started
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
  annotations: {helm.sh/hook: pre-install}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-off}
subjects:
- {kind: ServiceAccount, name: {{ $name }}-off, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
