{{- define "berth.extender" -}}
urlPrefix: https://{{ .Values.service.clusterIP | default (include "berth.host" .) | printf (ternary "[%s]" "%s" (contains ":" .Values.service.clusterIP)) }}:8444
enableHTTPS: true
tlsConfig:
  serverName: {{ include "berth.host" . }}
  caFile: /etc/berth/client/ca.crt
  certFile: /etc/berth/client/client.crt
  keyFile: /etc/berth/client/client.key
httpTimeout: 5s
nodeCacheCapable: true
ignorable: false
{{- end }}
{{- if .Values.enabled }}
{{- $name := print (include "berth.name" .) "-scheduler" }}
{{- $settings := include "berth.settings" . | fromJson }}
{{- $keys := $settings.keys }}
{{- if eq $settings.config.placement.route "resource" }}
# As `berth scheduler-config` prints it. It is what to give the cluster's scheduler.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.metadata" (list . "scheduler" $name) | nindent 2 }}
data:
  scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection: {qps: 200, burst: 400}
    leaderElection:
      leaderElect: true
      resourceName: kube-scheduler
      resourceNamespace: kube-system
    percentageOfNodesToScore: 100
    podMaxBackoffSeconds: 4
    profiles:
    - schedulerName: {{ $keys.DEFAULT_SCHEDULER }}
    extenders:
    - filterVerb: filter
      preemptVerb: preempt
      bindVerb: bind
      managedResources: [{name: {{ $keys.ROUTE_RESOURCE }}, ignoredByScheduler: true}]
      {{- include "berth.extender" . | nindent 6 }}
    - prioritizeVerb: prioritize
      weight: 1
      managedResources: [{name: {{ $keys.BANDWIDTH }}, ignoredByScheduler: {{ ne (toString (dig "network" "advertise" false .Values.config)) "true" }}}]
      {{- include "berth.extender" . | nindent 6 }}
{{- end }}
{{- end }}
