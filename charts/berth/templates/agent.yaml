{{- if include "berth.enabled" . }}
{{- if .Values.agent.enabled }}
{{- $name := print (include "berth.name" .) "-agent" }}
{{- $agent := .Values.agent }}
{{- $nics := (include "berth.settings" . | fromJson).keys.NICS }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "berth.metadata" (list . "agent" $name) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "berth.selector" (list . "agent") | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels: {{- include "berth.podLabels" (list . "agent") | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      hostNetwork: true
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson $agent.nodeSelector }}
      tolerations: {{ toJson $agent.tolerations }}
      {{- if $agent.namedNamespaces }}
      securityContext: {runAsUser: 0, runAsNonRoot: false, seccompProfile: {type: RuntimeDefault}}
      {{- else }}
      securityContext: {{ include "berth.podSecurity" . }}
      {{- end }}
      containers:
      - name: agent
        {{- include "berth.image" . | nindent 8 }}
        args:
        - agent
        - --default-speed={{ int $agent.defaultSpeed }}
        {{- range $agent.include }}
        - {{ print "--include=" . | quote }}
        {{- end }}
        {{- range $agent.exclude }}
        - {{ print "--exclude=" . | quote }}
        {{- end }}
        {{- if $agent.namedNamespaces }}
        - --netns-dir=/var/run/netns
        {{- end }}
        env:
        - {name: BERTH_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        resources: {{ toJson $agent.resources }}
        {{- if not $agent.namedNamespaces }}
        securityContext: {{- include "berth.containerSecurity" . | nindent 10 }}
        {{- else }}
        securityContext:
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL], add: [SYS_ADMIN]}
        volumeMounts:
        - {name: netns, mountPath: /var/run/netns, readOnly: true, mountPropagation: HostToContainer}
      volumes:
      - {name: netns, hostPath: {path: /var/run/netns, type: DirectoryOrCreate}}
        {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" (list . "agent" $name) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" (list . "agent") | nindent 4 }}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
---
{{ include "berth.binding" (list . "ClusterRole" $name $name $name) }}
---
# RBAC cannot limit the agent to its own node, or to one annotation. This policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" (list . "agent") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [nodes]}
  matchConditions:
  - name: is-the-agent
    expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  variables:
  - {name: now, expression: "object.metadata.?annotations.orValue({})"}
  - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
  - expression: object.metadata.name in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
    message: Berth's agent may change only its own node
  - expression: >-
      object.?spec == oldObject.?spec
      && object.metadata.?labels == oldObject.metadata.?labels
      && object.metadata.?finalizers == oldObject.metadata.?finalizers
      && dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences
      && [variables.now, variables.before].all(notes, notes.all(key,
        key == {{ toJson $nics }} || variables.now[?key] == variables.before[?key]))
    message: Berth's agent may change only the annotation {{ $nics }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" (list . "agent") | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
