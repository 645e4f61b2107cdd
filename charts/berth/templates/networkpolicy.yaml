{{- if and .Values.enabled .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "berth.metadata" (list . "server" (include "berth.name" .)) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.selector" (list . "server") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: admission}, {port: extender}]
    from: {{ toJson .Values.networkPolicy.controlPlaneFrom }}
  - ports: [{port: metrics}]
    from: {{ toJson .Values.networkPolicy.metricsFrom }}
{{- end }}
