{{- if .Values.enabled }}
{{- $release := include "berth.name" . }}{{ $name := print $release "-cleanup" }}
{{- /* By the time of this hook the release's account and PriorityClass are gone, so it brings its own account. */}}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $first := merge (dict "helm.sh/hook-weight" "-1") $hook | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" (list . "cleanup" $name) | nindent 2 }}
  annotations: {{ $first }}
---
# Where a tool applies these hooks with the rest, the policies in policies.yaml deny this account's writes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  labels: {{- include "berth.labels" (list . "cleanup") | nindent 4 }}
  annotations: {{ $first }}
rules:
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, patch]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], verbs: [list]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [{{ $release }}-off, {{ $release }}-not-started], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "berth.metadata" (list . "cleanup" $name) | nindent 2 }}
  annotations: {{ $first }}
rules:
- {apiGroups: [apps], resources: [deployments], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, delete]}
{{- range $kind := list "ClusterRole" "Role" }}
{{- $binding := include "berth.binding" (list $ $kind $name $name $name) | fromYaml }}
{{- $_ := set $binding.metadata "annotations" (fromJson $first) }}
{{- $_ := set $binding.metadata "labels" (include "berth.labels" (list $ "cleanup") | fromYaml) }}
---
{{ toYaml $binding }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "berth.metadata" (list . "cleanup" $name) | nindent 2 }}
  annotations: {{ toJson $hook }}
spec:
  backoffLimit: 3
  # A Job cannot be changed, so one that a tool has applied with the rest must be gone before the next upgrade.
  ttlSecondsAfterFinished: 60
  template:
    metadata:
      labels: {{- include "berth.podLabels" (list . "cleanup") | nindent 8 }}
    spec:
      serviceAccountName: {{ $name | quote }}
      restartPolicy: Never
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- include "berth.commonPodSettings" . | nindent 6 }}
      {{- with .Values.affinity.nodeAffinity }}
      affinity: {nodeAffinity: {{ toJson . }}}
      {{- end }}
      containers:
      - name: cleanup
        {{- include "berth.image" . | nindent 8 }}
        args: [cleanup, --apply, --only-if-uninstalled, --berth-namespace={{ .Release.Namespace }}]
        resources: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 512Mi}}
        securityContext: {{- include "berth.containerSecurity" . | nindent 10 }}
{{- end }}
