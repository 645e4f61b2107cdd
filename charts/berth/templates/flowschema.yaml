{{- if and .Values.enabled .Values.flowSchema.enabled }}
{{- $name := include "berth.name" . }}
# Without it, Berth's calls wait in workload-low with those of every other service account.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name | quote }}
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: {{ .Values.flowSchema.priorityLevel | quote }}}
  matchingPrecedence: 1000
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - {kind: ServiceAccount, serviceAccount: {name: {{ $name | quote }}, namespace: {{ .Release.Namespace | quote }}}}
    resourceRules:
    - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}
