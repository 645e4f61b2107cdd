{{- if include "berth.enabled" . }}
{{- if (.Values.flowSchema).enabled }}
{{- $name := include "berth.name" . }}
# Without it, Berth's calls wait in workload-low with those of every other service account.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: {{ .Values.flowSchema.priorityLevel | default "workload-high" | quote }}}
  matchingPrecedence: 1000
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    {{- range list $name (print $name "-scheduler") }}
    - {kind: ServiceAccount, serviceAccount: {name: {{ . }}, namespace: {{ $.Release.Namespace | quote }}}}
    {{- end }}
    resourceRules:
    - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}
{{- end }}
