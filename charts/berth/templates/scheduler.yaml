{{- if include "berth.enabled" . }}
{{- if (include "berth.settings" . | fromJson).runsScheduler }}
{{- $name := print (include "berth.name" .) "-scheduler" }}
{{- $stem := ternary "client" "tls" (eq .Values.certificates.mode "self") }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" (list . "scheduler" $name) | nindent 2 }}
spec:
  replicas: {{ .Values.scheduler.replicas }}
  selector:
    matchLabels: {{- include "berth.selector" (list . "scheduler") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.podLabels" (list . "scheduler") | nindent 8 }}
      annotations:
        # kube-scheduler reads its config only at start.
        checksum/config: {{ include (print .Template.BasePath "/scheduler-config.yaml") . | sha256sum | quote }}
        {{- range $key, $value := .Values.podAnnotations }}
        {{ toJson $key }}: {{ toJson $value }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "berth.podSettings" (list . "scheduler") | nindent 6 }}
      containers:
      - name: kube-scheduler
        {{- include "berth.imageFields" (list . .Values.scheduler.image (include "berth.schedulerTag" .)) | nindent 8 }}
        command: [kube-scheduler]
        args:
        - --config=/etc/berth/scheduler/scheduler.yaml
        - --authentication-skip-lookup=true
        {{- range .Values.scheduler.extraArgs }}
        - {{ quote . }}
        {{- end }}
        ports:
        - {name: https, containerPort: 10259}
        livenessProbe:
          httpGet: {path: /healthz, port: https, scheme: HTTPS}
          initialDelaySeconds: 15
          timeoutSeconds: 10
        readinessProbe:
          httpGet: {path: /healthz, port: https, scheme: HTTPS}
          periodSeconds: 5
        resources: {{ toJson .Values.scheduler.resources }}
        securityContext: {{- include "berth.containerSecurity" . | nindent 10 }}
        volumeMounts:
        - {name: config, mountPath: /etc/berth/scheduler, readOnly: true}
        - {name: client, mountPath: /etc/berth/client, readOnly: true}
      volumes:
      - {name: config, configMap: {name: {{ $name }}}}
      - name: client
        secret:
          secretName: {{ include "berth.clientSecret" . | quote }}
          # Named one by one, so that the scheduler never sees the CA's key.
          items:
          - {key: ca.crt, path: ca.crt}
          - {key: {{ $stem }}.crt, path: client.crt}
          - {key: {{ $stem }}.key, path: client.key}
---
{{ include "berth.disruptionBudget" (list . "scheduler" $name) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" (list . "scheduler" $name) | nindent 2 }}
---
{{ include "berth.binding" (list . "ClusterRole" $name "system:kube-scheduler" $name) }}
---
{{ include "berth.binding" (list . "ClusterRole" (print $name "-volumes") "system:volume-scheduler" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "berth.metadata" (list . "scheduler" $name) | nindent 2 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, update]}
---
{{ include "berth.binding" (list . "Role" $name $name $name) }}
{{- end }}
{{- end }}
