{{- define "berth.name" -}}
{{- .Values.fullnameOverride | default (ternary .Release.Name (printf "%s-berth" .Release.Name) (contains "berth" .Release.Name)) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{/*
`helm upgrade --reuse-values` brings no new defaults, so every value that a release lacked may be missing here.
*/}}

{{/* "true" unless the value `enabled` is false. */}}
{{- define "berth.enabled" -}}
{{- if ne (toString .Values.enabled) "false" }}true{{ end }}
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
{{- /* Values from before there was a podSecurityContext lack this key too, and keep the fixed user. */}}
{{- if not (hasKey .Values "fullnameOverride") }}{{ $context = merge $context (dict "runAsUser" 65532 "runAsGroup" 65532) }}{{ end }}
{{- range $key, $value := .Values.podSecurityContext }}
{{- $context = ternary (omit $context $key) (set $context $key $value) (kindIs "invalid" $value) }}
{{- end }}
{{- toJson $context }}
{{- end }}

{{- define "berth.podSettings" -}}
{{- $values := (first .).Values -}}
priorityClassName: {{ $values.priorityClassName | default (include "berth.name" (first .)) }}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
{{- /* Only Berth removes the startup taint, so it must be able to start on a node that has it. */}}
{{- $startup := dict "key" (include "berth.settings" (first .) | fromJson).keys.STARTUP_TAINT "operator" "Exists" }}
tolerations: {{ append ($values.tolerations | default list) $startup | toJson }}
enableServiceLinks: false
securityContext: {{ include "berth.podSecurity" (first .) }}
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
name: {{ index . 2 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "berth.labels" (list (first .) (index . 1) (ternary (last .) dict (eq (len .) 4))) | nindent 2 }}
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
  labels: {{- include "berth.labels" (list $root "server") | nindent 4 }}
  {{- if eq (index . 1) "Role" }}
  namespace: {{ $root.Release.Namespace | quote }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 3 | quote }}}
subjects:
- {kind: ServiceAccount, name: {{ last . }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}

{{- define "berth.containerSecurity" -}}
{{- $strict := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- toYaml (.Values.securityContext | default $strict) }}
{{- end }}

{{/* Takes (list $ IMAGE TAG). global.imageRegistry replaces the repository's registry, if that names one. */}}
{{- define "berth.imageFields" -}}
{{- $image := index . 1 }}
{{- $repository := $image.repository }}
{{- with ((first .).Values.global).imageRegistry }}
{{- $repository = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $repository "") }}
{{- end -}}
image: {{ ternary (printf "%s:%s" $repository (last .)) (printf "%s@%v" $repository $image.digest) (not $image.digest) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{- define "berth.image" -}}
{{ include "berth.imageFields" (list . .Values.image (.Values.image.tag | default .Chart.AppVersion)) }}
{{- end }}

{{/*
As JSON: files/constants.json, plus `config`, which is the value `config` with its defaults filled in, and
what the route and `previousRoute` need: `runsScheduler`, `usesExtender` and `decidesBindings`.
*/}}
{{- define "berth.settings" -}}
{{- $settings := .Files.Get "files/constants.json" | fromJson }}
{{- $_ := set $settings.defaults "requirePolicy" (eq (toString (get .Values.config "requirePolicy")) "true") }}
{{- range $name, $section := omit $settings.defaults "requirePolicy" }}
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

{{/*
Takes (list $ MORE-EXCLUDED LABELS [OPERATOR]). As JSON: the namespaces that a webhook or a policy covers. OPERATOR is
Exists or DoesNotExist, for the label that names a policy, or empty.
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

{{- define "berth.route" -}}
{{- (include "berth.settings" . | fromJson).config.placement.route -}}
{{- end }}

{{- define "berth.schedulerName" -}}
{{- (include "berth.settings" . | fromJson).config.placement.schedulerName -}}
{{- end }}

{{/* A version with no patch number gets 0. So does one of 100 or more, which only a vendor's long-term releases have. */}}
{{- define "berth.schedulerTag" -}}
{{- $cluster := semver .Capabilities.KubeVersion.Version }}
{{- $patch := ternary 0 $cluster.Patch (ge (int $cluster.Patch) 100) }}
{{- .Values.scheduler.image.tag | default (printf "v%d.%d.%d" $cluster.Major $cluster.Minor $patch) -}}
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
