{{- if .Values.enabled }}
{{- $name := include "berth.name" . }}
{{- $settings := include "berth.settings" . | fromJson }}
{{- $self := eq .Values.certificates.mode "self" }}
{{- /* The webhooks were rendered for this route, so a replica or a command of another version must not assume its own default. */}}
{{- $config := dict "placement" (pick $settings.config.placement "route") }}
{{- $config = mergeOverwrite (deepCopy .Values.config) $config }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.metadata" (list . "server" $name) | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml $config | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" (list . "server" $name) | nindent 2 }}
spec:
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- include "berth.selector" (list . "server") | nindent 4 }}
  ports:
  - {name: admission, port: 8443, targetPort: admission}
  - {name: extender, port: 8444, targetPort: extender}
  - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" (list . "server" $name) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "berth.selector" (list . "server") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.podLabels" (list . "server") | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ $name | quote }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 20 }}
      {{- include "berth.podSettings" (list . "server") | nindent 6 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.initContainers }}
      initContainers: {{ toJson . }}
      {{- end }}
      containers:
      - name: berth
        {{- include "berth.image" . | nindent 8 }}
        args:
        - serve
        - --config=/etc/berth/config/config.yaml
        - --namespace={{ .Release.Namespace }}
        - --webhook-configuration={{ $name }}
        - --drain-seconds={{ .Values.drainSeconds }}
        - --log-level={{ .Values.logLevel }}
        {{- if $self }}
        - --cert-secret={{ include "berth.secret" . }}
        - --service={{ $name }}
        {{- else }}
        - --cert-dir=/etc/berth/tls
        - {{ print "--client-name=" .Values.certificates.clientName | quote }}
        {{- end }}
        {{- range $name, $port := .Values.ports }}
        - --{{ $name }}-port={{ $port }}
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ toJson . }}
        {{- end }}
        env:
        # With the config in the pod's template, a bad one fails the rollout, and the old replicas can still restart.
        # The kubelet would expand $(NAME), so $ is written as a JSON escape.
        - name: BERTH_FALLBACK_CONFIG
          value: {{ toJson $config | replace "$" "\\u0024" | toJson }}
        {{- range .Values.extraEnv }}
        - {{ toJson . }}
        {{- end }}
        ports:
        {{- range $name, $port := .Values.ports }}
        - {name: {{ $name | quote }}, containerPort: {{ $port }}}
        {{- end }}
        startupProbe:
          httpGet: {path: /healthz, port: metrics}
          periodSeconds: 2
          failureThreshold: 60
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 3
        resources: {{ toJson .Values.resources }}
        securityContext: {{- include "berth.containerSecurity" . | nindent 10 }}
        volumeMounts:
        - {name: config, mountPath: /etc/berth/config, readOnly: true}
        {{- if not $self }}
        - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
        {{- end }}
        {{- range .Values.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
      volumes:
      - {name: config, configMap: {name: {{ $name | quote }}}}
      {{- if not $self }}
      - {name: tls, secret: {secretName: {{ include "berth.secret" . | quote }}}}
      {{- end }}
      {{- range .Values.extraVolumes }}
      - {{ toJson . }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "berth.metadata" (list . "server" $name) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "berth.selector" (list . "server") | nindent 6 }}
{{- if not .Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name | quote }}
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
value: 1000000000
description: Berth's own pods. Without them, no worker is admitted or placed.
{{- end }}
{{- end }}
