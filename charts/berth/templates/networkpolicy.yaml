{{- if include "berth.enabled" . }}
{{- if .Values.networkPolicy.enabled }}
{{- $settings := include "berth.settings" . | fromJson }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "berth.metadata" (list . "server" (include "berth.name" .)) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.selector" (list . "server") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: admission}{{ if has "resource" (list $settings.config.placement.route .Values.previousRoute) }}, {port: extender}{{ end }}]
    from: {{ toJson .Values.networkPolicy.controlPlaneFrom }}
  - ports: [{port: metrics}]
    from: {{ toJson .Values.networkPolicy.metricsFrom }}
  {{- if $settings.runsScheduler }}
  - ports: [{port: extender}]
    from:
    - podSelector:
        matchLabels: {{- include "berth.selector" (list . "scheduler") | nindent 10 }}
  {{- end }}
{{- end }}
{{- end }}
