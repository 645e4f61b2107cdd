{{/*
The CEL that decides which requests reach Berth. In it, `o` is the new or the old object, and `p` its pod or
template; `labels` and `notes` are p's labels and annotations. It may send too much, and must never send too little.
*/}}

{{/* Takes an expression, and holds if that does for the new or the old object. */}}
{{- define "berth.cel.either" -}}
(oldObject == null ? [object] : [object, oldObject]).exists(o, [o.?spec.?template.orValue(o)].exists(p,
  [p.?metadata.?labels.orValue({})].exists(labels, [p.?metadata.?annotations.orValue({})].exists(notes,
    {{ . }}))))
{{- end }}

{{/* Takes (list VARIABLE PAIRS). */}}
{{- define "berth.cel.includes" -}}
(true{{ range $key, $value := last . }} && {{ first $ }}[?{{ toJson $key }}] == optional.of({{ toJson $value }}){{ end }})
{{- end }}

{{- define "berth.classKey" -}}
{{- dig "network" "netClassAnnotationKey" "katalyst.kubewharf.io/net_class_id" .Values.config -}}
{{- end }}

{{/* The annotations that Berth reads, or writes as an allocation: a JSON list. */}}
{{- define "berth.annotationKeys" -}}
{{- $config := .Values.config }}
{{- $keys := list (include "berth.classKey" .) "berth.dev/allocation" }}
{{- range list "qos_level" "cpu_enhancement" "memory_enhancement" "network_enhancement" }}
{{- $keys = append $keys (print "katalyst.kubewharf.io/" .) }}
{{- end }}
{{- range $setting, $name := dict "ipv4" "inet_addr" "ipv6" "inet_addr_ipv6" "nsPath" "netns_path" "nicName" "nic_name" "classId" "netcls_id" "bandwidth" "net_bandwidth" }}
{{- $keys = append $keys (dig "network" (print $setting "AllocationAnnoKey") (print "qrm.katalyst.kubewharf.io/" $name) $config) }}
{{- end }}
{{- range dig "qos" "levelSelectors" dict $config }}{{ $keys = concat $keys (keys .) }}{{ end }}
{{- range dig "qos" "enhancementAliases" dict $config }}{{ $keys = concat $keys . }}{{ end }}
{{- $keys | uniq | sortAlpha | toJson }}
{{- end }}

{{- define "berth.cel.changed" -}}
{{- $more := list "kubernetes.io/main-container-name" }}
{{- if dig "network" "shape" false .Values.config }}
{{- $more = concat $more (list "kubernetes.io/egress-bandwidth" "kubernetes.io/ingress-bandwidth") }}
{{- end -}}
oldObject == null || (request.kind.kind != "Pod" ? object.?spec.?template != oldObject.?spec.?template :
  ["fluid.io/dataset", "fluid.io/dataset-placement"].exists(k, object.metadata.?labels[?k] != oldObject.metadata.?labels[?k]) ||
  ({{ include "berth.annotationKeys" . }} + {{ toJson $more }}).exists(k,
    object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k]))
{{- end }}

{{- define "berth.cel.bandwidth" -}}
p.?spec.?{{ . }}.orValue([]).exists(c, ["requests", "limits"].exists(r,
  c.?resources[?r][?"resource.katalyst.kubewharf.io/net_bandwidth"].hasValue()))
{{- end }}

{{/* What a guarantee or a guard rests on. */}}
{{- define "berth.cel.guarded" -}}
{{- $qos := dig "qos" dict .Values.config -}}
"fluid.io/dataset" in labels || {{ include "berth.cel.bandwidth" "containers" }}
{{- range $level, $namespaces := dig "allowedNamespaces" dict $qos }}
|| (!(request.namespace in {{ toJson $namespaces }}) && (notes[?"katalyst.kubewharf.io/qos_level"] == optional.of({{ toJson $level }})
  {{- range $key, $value := dig "levelSelectors" $level dict $qos }} || notes[?{{ toJson $key }}] == optional.of({{ toJson $value }}){{ end }}))
{{- end }}
{{- if kindIs "slice" $qos.classIdNamespaces }}
|| (!(request.namespace in {{ toJson $qos.classIdNamespaces }}) && {{ include "berth.classKey" . | toJson }} in notes)
{{- end }}
{{- end }}

{{- define "berth.cel.required" -}}
{{- if eq (dig "placement" "mode" "enforce" .Values.config) "observe" -}}
false
{{- else -}}
(!(request.namespace in {{ dig "placement" "observeNamespaces" list .Values.config | toJson }}) && {{ include "berth.cel.either" (include "berth.cel.guarded" .) }})
{{- end -}}
{{- end }}

{{/* Takes (list $ SERVICE). */}}
{{- define "berth.cel.service" -}}
{{- $name := last . }}
{{- $labels := dig "services" "profiles" $name "match" "labels" dict (first .).Values.config }}
{{- $builtIn := ternary (dict "app" "opensearch" "role" $name) (dict "opni.io/service" $name) (has $name (list "data" "client" "master" "kibana")) }}
{{- include "berth.cel.includes" (list "labels" ($labels | default $builtIn)) }}
{{- end }}

{{/* Takes (list $ MATCH). `when` is left to Berth, and namespace labels to a selector. */}}
{{- define "berth.cel.rule" -}}
{{- $root := first . }}{{ $match := last . -}}
({{ include "berth.cel.includes" (list "labels" $match.labels) }} && {{ include "berth.cel.includes" (list "notes" $match.annotations) }}
{{- with $match.namespaces }} && request.namespace in {{ toJson . }}{{ end }}
{{- with $match.priorityClasses }} && p.?spec.?priorityClassName.orValue("") in {{ toJson . }}{{ end }}
{{- with $match.datasetModes }} && "fluid.io/dataset" in labels{{ end }}
{{- with $match.ownerKinds }} && (request.kind.kind == "Pod" ? o.metadata.?ownerReferences.orValue([]).exists(r, r.kind in {{ toJson . }}) : request.kind.kind in {{ toJson . }}){{ end }}
{{- with $match.services }} && (false{{ range . }} || {{ include "berth.cel.service" (list $root .) }}{{ end }}){{ end }})
{{- end }}

{{- define "berth.cel.ours" -}}
{{- $config := .Values.config -}}
{{ include "berth.cel.guarded" . }} || {{ include "berth.cel.bandwidth" "initContainers" }}
|| labels[?"berth.dev/inject"] == optional.of("true") || o.metadata.?labels[?"berth.dev/inject"] == optional.of("true")
|| notes.exists(k, k == "berth.dev/applied" || k.contains("katalyst.kubewharf.io/") || k in {{ include "berth.annotationKeys" . }})
{{- if dig "locality" "enabled" true $config }}
|| labels[?"fuse.serverful.fluid.io/inject"] == optional.of("true")
{{- end }}
{{- if dig "services" "global" dict $config }}
|| "opni.io/service" in labels{{ range list "data" "client" "master" "kibana" }} || {{ include "berth.cel.service" (list $ .) }}{{ end }}
{{- end }}
{{- range $name, $_ := dig "services" "profiles" dict $config }}
|| {{ include "berth.cel.service" (list $ $name) }}
{{- end }}
{{- range dig "qos" "rules" list $config }}
{{- if not (dig "match" "namespaceLabels" dict .) }}
|| {{ include "berth.cel.rule" (list $ (.match | default dict)) }}
{{- end }}
{{- end }}
{{- end }}

{{/*
The emergency switch: a ClusterRoleBinding that is in nobody's Git. The second check keeps an authorizer that
allows everything from throwing it.
*/}}
{{- define "berth.cel.off" -}}
{{- $ask := printf "authorizer.serviceAccount(%q, \"%s-off\").group(\"berth.dev\").resource(\"switch\")" .Release.Namespace (include "berth.name" .) -}}
({{ $ask }}.check("turn-off").allowed() && !{{ $ask }}.check("never-granted").allowed())
{{- end }}
