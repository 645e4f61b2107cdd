{{- define "berth.name" -}}
{{- .Values.fullnameOverride | default (ternary .Release.Name (printf "%s-berth" .Release.Name) (contains "berth" .Release.Name)) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{/* Takes (list $ COMPONENT), as do podLabels and podSettings. */}}
{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ COMPONENT [MORE]). The chart's own labels win, since selectors use them. */}}
{{- define "berth.labels" -}}
{{- $root := first . }}
{{- $own := dict "app.kubernetes.io/version" $root.Chart.AppVersion "app.kubernetes.io/managed-by" $root.Release.Service }}
{{- $more := ternary (last .) dict (eq (len .) 3) | default dict }}
{{- merge (include "berth.selector" (slice . 0 2) | fromYaml) $own $more ($root.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{- define "berth.podLabels" -}}
{{ include "berth.labels" (append . (first .).Values.podLabels) }}
{{- end }}

{{/* As JSON. A null removes a field, as OpenShift needs for the user and the group. */}}
{{- define "berth.podSecurity" -}}
{{- $context := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- range $key, $value := .Values.podSecurityContext }}
{{- $context = ternary (omit $context $key) (set $context $key $value) (kindIs "invalid" $value) }}
{{- end }}
{{- toJson $context }}
{{- end }}

{{/* For the server's pods and the cleanup's. */}}
{{- define "berth.commonPodSettings" -}}
{{- $values := .Values -}}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
{{- /* Only Berth removes the startup taint, so it must be able to start on a node that has it. */}}
{{- $startup := dict "key" (include "berth.settings" . | fromJson).keys.STARTUP_TAINT "operator" "Exists" }}
tolerations: {{ append ($values.tolerations | default list) $startup | toJson }}
enableServiceLinks: false
securityContext: {{ include "berth.podSecurity" . }}
{{- end }}

{{- define "berth.podSettings" -}}
{{- $values := (first .).Values -}}
priorityClassName: {{ $values.priorityClassName | default (include "berth.name" (first .)) | quote }}
{{ include "berth.commonPodSettings" (first .) }}
{{- /* Without matchLabelKeys, a rollout counts the old pods too, and can leave the new ones on one node. */}}
{{- $own := dict "labelSelector" (dict "matchLabels" (include "berth.selector" . | fromYaml)) "matchLabelKeys" (list "pod-template-hash") }}
{{- if $values.affinity }}
affinity: {{ toJson $values.affinity }}
{{- else if not $values.topologySpreadConstraints }}
{{- /* Not a second constraint: the scheduler would then not spread at all over nodes that have no zone. */}}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
    - {weight: 100, podAffinityTerm: {{ merge (dict "topologyKey" "topology.kubernetes.io/zone") $own | toJson }}}
{{- end }}
{{- $usual := list (dict "topologyKey" "kubernetes.io/hostname" "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway") }}
topologySpreadConstraints:
{{- range $values.topologySpreadConstraints | default $usual }}
- {{ ternary . (merge (deepCopy .) $own) (hasKey . "labelSelector") | toJson }}
{{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT NAME [MORE LABELS]). */}}
{{- define "berth.metadata" -}}
name: {{ index . 2 | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "berth.labels" (list (first .) (index . 1) (ternary (last .) dict (eq (len .) 4))) | nindent 2 }}
{{- end }}

{{/* Takes (list $ KIND NAME ROLE ACCOUNT). */}}
{{- define "berth.binding" -}}
{{- $root := first . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
metadata:
  name: {{ index . 2 | quote }}
  labels: {{- include "berth.labels" (list $root "server") | nindent 4 }}
  {{- if eq (index . 1) "Role" }}
  namespace: {{ $root.Release.Namespace | quote }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 3 | quote }}}
subjects:
- {kind: ServiceAccount, name: {{ last . | quote }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}

{{- define "berth.containerSecurity" -}}
{{- $strict := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- toYaml (.Values.securityContext | default $strict) }}
{{- end }}

{{/* global.imageRegistry replaces the repository's registry, if that names one. */}}
{{- define "berth.image" -}}
{{- $image := .Values.image }}
{{- $repository := $image.repository }}
{{- with .Values.global.imageRegistry }}
{{- $repository = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $repository "") }}
{{- end -}}
image: {{ ternary (printf "%s:%s" $repository ($image.tag | default .Chart.AppVersion)) (printf "%s@%v" $repository $image.digest) (not $image.digest) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/*
As JSON: files/constants.json, plus `config`, which is the value `config` with its defaults filled in. `decidesBindings`
is whether there is a Binding webhook, and `decidesBinds` whether there is that or the extender.
*/}}
{{- define "berth.settings" -}}
{{- $settings := .Files.Get "files/constants.json" | fromJson }}
{{- $config := $settings.defaults }}
{{- $_ := set $config "requirePolicy" (eq (toString (get .Values.config "requirePolicy")) "true") }}
{{- range $name, $section := omit $config "requirePolicy" "policies" }}
{{- range $key, $value := get $.Values.config $name | default dict }}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $section $key $value }}{{ end }}
{{- end }}
{{- end }}
{{- $_ := set $config.qos "allowedNamespaces" (merge (deepCopy $config.qos.allowedNamespaces) (dict "system_cores" list)) }}
{{- $_ := set $config "policies" (get .Values.config "policies" | default dict) }}
{{- $route := $config.placement.route }}
{{- $_ := set $settings "decidesBinds" (ne $route "none") }}
{{- $_ := set $settings "decidesBindings" (or (eq $route "binding") (and (eq $route "resource") $config.placement.bindingWebhook)) }}
{{- set (omit $settings "defaults") "config" $config | toJson }}
{{- end }}

{{/*
Takes (list $ MORE-EXCLUDED LABELS [OPERATOR]). As JSON: the namespaces that a webhook or a policy covers. OPERATOR is
Exists, for the label that names a policy, or empty.
*/}}
{{- define "berth.namespaceSelector" -}}
{{- $root := first . }}
{{- $excluded := concat (list $root.Release.Namespace "kube-system") $root.Values.webhook.excludedNamespaces (index . 1) | uniq }}
{{- $expressions := list (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $excluded) }}
{{- with $root.Values.webhook.namespaceSelector }}
{{- range $key, $value := .matchLabels }}{{ $expressions = append $expressions (dict "key" $key "operator" "In" "values" (list $value)) }}{{ end }}
{{- $expressions = concat $expressions (.matchExpressions | default list) }}
{{- end }}
{{- if and (eq (len .) 4) (last .) }}
{{- $expressions = append $expressions (dict "key" ($root.Files.Get "files/constants.json" | fromJson).keys.POLICY "operator" (last .)) }}
{{- end }}
{{- $selector := dict "matchExpressions" $expressions }}
{{- with index . 2 }}{{ $_ := set $selector "matchLabels" . }}{{ end }}
{{- toJson $selector }}
{{- end }}

{{- define "berth.serverUser" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "berth.name" . }}
{{- end }}

{{- define "berth.cleanupUser" -}}
{{ include "berth.serverUser" . }}-cleanup
{{- end }}

{{- define "berth.host" -}}
{{ include "berth.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "berth.secret" -}}
{{- if eq .Values.certificates.mode "secret" -}}
{{ required "certificates.secretName is needed in mode secret" .Values.certificates.secretName }}
{{- else -}}
{{ include "berth.name" . }}-{{ ternary "tls" "server" (eq .Values.certificates.mode "self") }}
{{- end -}}
{{- end }}
