{{- define "berth.name" -}}
{{- ternary .Release.Name (printf "%s-berth" .Release.Name) (contains "berth" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{/* These three take (list $ COMPONENT). */}}
{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "berth.labels" -}}
{{ include "berth.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "berth.podSettings" -}}
{{- $values := (first .).Values -}}
priorityClassName: {{ $values.priorityClassName | default (include "berth.name" (first .)) }}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
{{- range $key := list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
- topologyKey: {{ $key }}
  maxSkew: 1
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels: {{- include "berth.selector" $ | nindent 6 }}
{{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT NAME). */}}
{{- define "berth.metadata" -}}
name: {{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "berth.labels" (initial .) | nindent 2 }}
{{- end }}

{{- define "berth.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "berth.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "berth.selector" (initial .) | nindent 6 }}
{{- end }}

{{/* Takes (list $ KIND NAME ROLE ACCOUNT). */}}
{{- define "berth.binding" -}}
{{- $root := first . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
metadata:
  name: {{ index . 2 }}
  {{- if eq (index . 1) "Role" }}
  namespace: {{ $root.Release.Namespace | quote }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 3 | quote }}}
subjects:
- {kind: ServiceAccount, name: {{ last . }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}

{{- define "berth.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "berth.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/*
As JSON: files/constants.json, plus `config`, which is the value `config` with its defaults filled in, and
what the route and `previousRoute` need: `runsScheduler`, `usesExtender` and `decidesBindings`.
*/}}
{{- define "berth.settings" -}}
{{- $settings := .Files.Get "files/constants.json" | fromJson }}
{{- range $name, $section := $settings.defaults }}
{{- range $key, $value := get $.Values.config $name | default dict }}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $section $key $value }}{{ end }}
{{- end }}
{{- end }}
{{- $_ := set $settings "config" $settings.defaults }}
{{- $placement := $settings.config.placement }}
{{- $routes := list $placement.route .Values.previousRoute }}
{{- $_ := set $settings "runsScheduler" (has "schedulerName" $routes) }}
{{- $_ := set $settings "usesExtender" (or $settings.runsScheduler (has "resource" $routes)) }}
{{- $_ := set $settings "decidesBindings" (or (has "binding" $routes) $placement.bindingWebhook) }}
{{- if not (hasKey $settings.config.network "advertise") }}
{{- $wanted := or $settings.runsScheduler (has "binding" $routes) }}
{{- $_ := set $settings.config.network "advertise" (and $wanted (ne $placement.route "none")) }}
{{- end }}
{{- omit $settings "defaults" | toJson }}
{{- end }}

{{/* Berth's own namespace, kube-system and the like, which no webhook or policy covers. */}}
{{- define "berth.excludedNamespaces" -}}
{{- concat (list .Release.Namespace "kube-system") .Values.webhook.excludedNamespaces | uniq | toJson -}}
{{- end }}

{{- define "berth.serverUser" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "berth.name" . }}
{{- end }}

{{- define "berth.route" -}}
{{- (include "berth.settings" . | fromJson).config.placement.route -}}
{{- end }}

{{- define "berth.schedulerName" -}}
{{- (include "berth.settings" . | fromJson).config.placement.schedulerName -}}
{{- end }}

{{- define "berth.schedulerTag" -}}
{{- .Values.scheduler.image.tag | default (printf "v%s" (regexFind "[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version)) -}}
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

{{- define "berth.clientSecret" -}}
{{- if eq .Values.certificates.mode "secret" -}}
{{ required "certificates.clientSecretName is needed in mode secret" .Values.certificates.clientSecretName }}
{{- else -}}
{{ include "berth.name" . }}-{{ ternary "tls" "client" (eq .Values.certificates.mode "self") }}
{{- end -}}
{{- end }}
