{{- if .Values.enabled }}
{{- $name := include "berth.name" . }}
{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "berth.metadata" (list . "server" $name $monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "berth.selector" (list . "server") | nindent 6 }}
  # The label namespace of berth_namespace_* names the tenant, not Berth.
  endpoints: [{port: metrics, interval: 30s, honorLabels: true}]
{{- if .Values.agent.enforce }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "berth.metadata" (list . "agent" (print $name "-agent") $monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "berth.selector" (list . "agent") | nindent 6 }}
  # The labels namespace and pod name the pod that sends, not the agent.
  podMetricsEndpoints: [{port: metrics, interval: 30s, honorLabels: true}]
{{- end }}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "berth.metadata" (list . "server" $name $monitoring.labels) | nindent 2 }}
spec: {{ .Files.Get "files/alerts.yaml" | fromYaml | toJson | replace "RUNBOOK" (toJson $monitoring.runbookUrl | trimPrefix "\"" | trimSuffix "\"") }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.metadata" (list . "server" (print $name "-dashboard") (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  berth.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
{{- end }}
