{{- if .Values.enabled }}
{{- $name := include "berth.name" . }}
{{- if eq .Values.certificates.mode "self" }}
# Empty, for Berth to fill: it then needs no right to create Secrets, and an upgrade leaves the CA alone.
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" (list . "server" (include "berth.secret" .)) | nindent 2 }}
type: Opaque
{{- else if eq .Values.certificates.mode "certManager" }}
{{- $issuer := .Values.certificates.issuerRef | default (dict "name" (print $name "-ca")) }}
{{- if not .Values.certificates.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "berth.metadata" (list . "server" (print $name "-self-signed")) | nindent 2 }}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "berth.metadata" (list . "server" (print $name "-ca")) | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }} CA
  secretName: {{ $name }}-ca
  duration: 87600h
  # With its key kept, a renewed CA still vouches for what the last one signed.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "berth.metadata" (list . "server" (print $name "-ca")) | nindent 2 }}
spec: {ca: {secretName: {{ $name }}-ca}}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "berth.metadata" (list . "server" (print $name "-server")) | nindent 2 }}
spec:
  secretName: {{ include "berth.secret" . | quote }}
  dnsNames: [{{ include "berth.host" . }}]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {{ toJson $issuer }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "berth.metadata" (list . "scheduler" (print $name "-client")) | nindent 2 }}
spec:
  secretName: {{ $name }}-client
  commonName: {{ .Values.certificates.clientName | quote }}
  usages: [digital signature, client auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {{ toJson $issuer }}
{{- end }}
{{- end }}
