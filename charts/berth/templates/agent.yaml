{{- if and .Values.enabled (or .Values.agent.enabled .Values.agent.enforce) }}
{{- $name := print (include "berth.name" .) "-agent" }}
{{- $agent := .Values.agent }}
{{- $keys := (include "berth.settings" . | fromJson).keys }}
{{- $asRoot := or $agent.namedNamespaces $agent.enforce }}
{{- $metricsPort := ternary (ternary 9717 0 .Values.monitoring.serviceMonitor) $agent.metricsPort (kindIs "invalid" $agent.metricsPort) | int }}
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
      serviceAccountName: {{ $name | quote }}
      hostNetwork: true
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson $agent.nodeSelector }}
      tolerations: {{ toJson $agent.tolerations }}
      {{- if $asRoot }}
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
        - --config=/etc/berth/config/config.yaml
        - --namespace={{ .Release.Namespace }}
        {{- if $agent.enforce }}
        - --enforce
        - --daemonset={{ $name }}
        - --metrics-port={{ $metricsPort }}
        {{- if $metricsPort }}
        ports:
        - {name: metrics, containerPort: {{ $metricsPort }}}
        {{- end }}
        {{- end }}
        env:
        - {name: BERTH_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        {{- if $agent.enforce }}
        - {name: BERTH_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
        {{- /* Equal requests and limits put its cgroup as high as any other pod's containers, which it must match. */}}
        resources: {{ dict "requests" $agent.enforcingResources "limits" $agent.enforcingResources | toJson }}
        {{- else }}
        resources: {{ toJson $agent.resources }}
        {{- end }}
        {{- if not $asRoot }}
        securityContext: {{- include "berth.containerSecurity" . | nindent 10 }}
        {{- else }}
        securityContext:
          readOnlyRootFilesystem: true
          {{- if not $agent.namedNamespaces }}
          allowPrivilegeEscalation: false
          {{- end }}
          capabilities:
            drop: [ALL]
            add: {{ compact (list (ternary "NET_ADMIN" "" $agent.enforce) (ternary "SYS_ADMIN" "" $agent.namedNamespaces)) | toJson }}
        {{- end }}
        volumeMounts:
        {{- if $agent.namedNamespaces }}
        - {name: netns, mountPath: /var/run/netns, readOnly: true, mountPropagation: HostToContainer}
        {{- end }}
        - {name: config, mountPath: /etc/berth/config, readOnly: true}
        - {name: cgroup, mountPath: /sys/fs/cgroup, readOnly: true}
      volumes:
      {{- if $agent.namedNamespaces }}
      - {name: netns, hostPath: {path: /var/run/netns, type: DirectoryOrCreate}}
      {{- end }}
      - {name: config, configMap: {name: {{ include "berth.name" . | quote }}}}
      - {name: cgroup, hostPath: {path: /sys/fs/cgroup, type: Directory}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" (list . "agent" $name) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  labels: {{- include "berth.labels" (list . "agent") | nindent 4 }}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "berth.metadata" (list . "agent" $name) | nindent 2 }}
rules:
# Also when not enforcing: the agent that is stopping reads here whether enforcement has just been turned off.
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ $name | quote }}], verbs: [get]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch]}
---
{{ include "berth.binding" (list . "Role" $name $name $name) }}
---
{{ include "berth.binding" (list . "ClusterRole" $name $name $name) }}
---
# RBAC cannot limit the agent to its own node's annotations and usage. This policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name | quote }}
  labels: {{- include "berth.labels" (list . "agent") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [nodes]}
    - {operations: [CREATE, UPDATE], apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases]}
  matchConditions:
  - name: is-the-agent
    expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  variables:
  - {name: isNode, expression: request.resource.resource == "nodes"}
  - {name: own, expression: 'request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])'}
  - {name: now, expression: "object.metadata.?annotations.orValue({})"}
  - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
  - expression: '!variables.isNode || object.metadata.name in variables.own'
    message: Berth's agent may change only its own node
  - expression: >-
      variables.isNode || variables.own.exists(node, object.metadata.name == "berth-usage-" + node)
      && object.metadata.?labels.orValue({}) == { {{- toJson $keys.USAGE }}: "true"}
      && object.metadata.?finalizers.orValue([]).size() == 0
    message: Berth's agent may write only its own node's usage
  - expression: >-
      !variables.isNode || object.?spec == oldObject.?spec
      && object.metadata.?labels == oldObject.metadata.?labels
      && object.metadata.?finalizers == oldObject.metadata.?finalizers
      && dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences
      && [variables.now, variables.before].all(notes, notes.all(key,
        key in {{ list $keys.NICS $keys.ENFORCEMENT | toJson }} || variables.now[?key] == variables.before[?key]))
    message: Berth's agent may change only the annotations {{ $keys.NICS }} and {{ $keys.ENFORCEMENT }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name | quote }}
  labels: {{- include "berth.labels" (list . "agent") | nindent 4 }}
spec:
  policyName: {{ $name | quote }}
  validationActions: [Deny]
{{- end }}
