{{- $name := include "berth.name" . }}
{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "berth.metadata" (list . "server" $name) | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "berth.selector" (list . "server") | nindent 6 }}
  endpoints: [{port: metrics, interval: 30s}]
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "berth.metadata" (list . "server" $name) | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "RUNBOOK" $monitoring.runbookUrl | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.metadata" (list . "server" (print $name "-dashboard")) | nindent 2 }}
    grafana_dashboard: "1"
data:
  berth.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
