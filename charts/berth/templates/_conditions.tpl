{{/*
The CEL that decides which requests reach Berth. It restates webhook/expanders/scope.py, and may send more than that
acts on, but never less. tests/chart/test_conditions.py checks this.

In the CEL, `o` is the new or the old object, `p` is its pod or pod template, and `labels` and `annotations` are p's.
Unless a comment says otherwise, a template here takes the parsed result of "berth.settings".
*/}}

{{/* Takes (list OPTIONAL EMPTY). In a custom resource, a field can be present and null. */}}
{{- define "berth.cel.orEmpty" -}}
optional.ofNonZeroValue(dyn({{ first . }}.orValue(dyn(null)))).orValue({{ last . }})
{{- end }}

{{/* Takes an expression. True if that is true of the new or the old object. */}}
{{- define "berth.cel.either" -}}
(oldObject == null ? [object] : [object, oldObject]).exists(o, [o.?spec.?jobTemplate.orValue(o).?spec.?template.orValue(o)].exists(p,
  [{{ include "berth.cel.orEmpty" (list "p.?metadata.?labels" "{}") }}].exists(labels,
  [{{ include "berth.cel.orEmpty" (list "p.?metadata.?annotations" "{}") }}].exists(annotations,
    {{ . }}))))
{{- end }}

{{/* Takes (list VARIABLE PAIRS). */}}
{{- define "berth.cel.includes" -}}
(true{{ range $key, $value := last . }} && {{ first $ }}[?{{ toJson $key }}] == optional.of({{ toJson $value }}){{ end }})
{{- end }}

{{/* A JSON list of the annotations that Berth reads, or writes as an allocation. */}}
{{- define "berth.annotationKeys" -}}
{{- $keys := concat (list .keys.LEVEL .keys.ALLOCATION) (values .enhancementAnnotations) }}
{{- range .annotationSettings }}{{ $keys = append $keys (get $.config.network .) }}{{ end }}
{{- range .config.qos.levelSelectors }}{{ $keys = concat $keys (keys .) }}{{ end }}
{{- range .config.qos.enhancementAliases }}{{ $keys = concat $keys . }}{{ end }}
{{- $keys | uniq | sortAlpha | toJson }}
{{- end }}

{{/* A JSON list of the annotations with which a CNI plug-in limits a pod's bandwidth. */}}
{{- define "berth.shapingKeys" -}}
{{- concat .keys.SHAPING (keys .keys.CNI_SHAPING | sortAlpha) | toJson }}
{{- end }}

{{- define "berth.cel.observed" -}}
({{ ternary "true" (printf "request.namespace in %s" (toJson .config.placement.observeNamespaces)) (eq .config.placement.mode "observe") }})
{{- end }}

{{/* True for a CREATE, and for an UPDATE that changes a template or one of Berth's keys on a pod. */}}
{{- define "berth.cel.changed" -}}
{{- $more := concat (list .keys.MAIN_CONTAINER .keys.QRM_DECLARATION) (ternary (include "berth.shapingKeys" . | fromJsonArray) list .config.network.shape) -}}
oldObject == null || (request.kind.kind != "Pod" ? ["template", "jobTemplate"].exists(k, object.?spec[?k] != oldObject.?spec[?k]) :
  {{ list .keys.DATASET .keys.PLACEMENT .keys.CLAIM | toJson }}.exists(k, object.metadata.?labels[?k] != oldObject.metadata.?labels[?k]) ||
  ({{ include "berth.annotationKeys" . }} + {{ toJson $more }}).exists(k,
    object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k]))
{{- end }}

{{- define "berth.cel.bandwidth" -}}
({{ include "berth.cel.orEmpty" (list "p.?spec.?containers" "[]") }} + {{ include "berth.cel.orEmpty" (list "p.?spec.?initContainers" "[]") }}).exists(c, ["requests", "limits"].exists(r,
  c.?resources[?r][?{{ toJson .keys.BANDWIDTH }}].hasValue())) || p.?spec.?overhead[?{{ toJson .keys.BANDWIDTH }}].hasValue()
{{- end }}

{{/* "true" if a rule gives pods a class id. The API server cannot tell that from one that the pod states. */}}
{{- define "berth.writesClassIds" -}}
{{- $any := false }}{{ range .config.qos.rules }}{{ if not (kindIs "invalid" .classId) }}{{ $any = true }}{{ end }}{{ end }}
{{- if $any }}true{{ end }}
{{- end }}

{{/* Pods on which a guarantee depends, and those that only Berth can check. Guards are otherwise in _guards.tpl. */}}
{{- define "berth.cel.guarded" -}}
{{ toJson .keys.DATASET }} in labels || {{ include "berth.cel.bandwidth" . }}
{{- if and (include "berth.writesClassIds" .) (or .config.policies (not (has "*" .config.qos.classIdNamespaces))) }}
|| ({{ toJson .config.network.netClassAnnotationKey }} in annotations && !(request.namespace in {{ toJson .config.qos.classIdNamespaces }}))
{{- end }}
{{- end }}

{{/*
An update to a template that Berth has edited, with the same containers. Without Berth it may lose those edits, and that
alone would restart the pods.
*/}}
{{- define "berth.cel.resent" -}}
(oldObject != null && oldObject.?spec.?template.?metadata.?annotations[?{{ toJson .keys.APPLIED }}].hasValue()
&& object.?spec.?template.?spec.?containers == oldObject.?spec.?template.?spec.?containers)
{{- end }}

{{/* An update that may set a pod that Berth has edited back to how it was written, as `kubectl apply` does. */}}
{{- define "berth.cel.reapplied" -}}
(oldObject != null && request.kind.kind == "Pod" && oldObject.metadata.?annotations[?{{ toJson .keys.APPLIED }}].hasValue()
&& (object.spec != oldObject.spec || {{ concat (list .keys.DATASETS_IN_USE) (include "berth.shapingKeys" . | fromJsonArray) | toJson }}.exists(k,
  object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k])))
{{- end }}

{{- define "berth.cel.mirror" -}}
(object.metadata.?annotations[?{{ toJson .keys.MIRROR }}].hasValue() && object.?spec.?nodeName.hasValue()
&& "system:nodes" in request.userInfo.groups)
{{- end }}

{{- define "berth.cel.required" -}}
{{- if eq .config.placement.mode "observe" -}}
false
{{- else -}}
(!(request.namespace in {{ toJson .config.placement.observeNamespaces }}) && ({{ include "berth.cel.either" (include "berth.cel.guarded" .) }}
|| {{ include "berth.cel.resent" . }}))
{{- end -}}
{{- end }}

{{/* Takes (list SETTINGS SERVICE). A profile with labels of its own replaces a built-in service of its name. */}}
{{- define "berth.cel.service" -}}
{{- $settings := first . }}{{ $name := last . }}
{{- $match := (get $settings.config.services.profiles $name | default dict).match | default dict }}
{{- include "berth.cel.includes" (list "labels" ($match.labels | default (get $settings.builtInServices $name | default dict))) }}
{{- end }}

{{/* Takes (list SETTINGS MATCH). Only Berth evaluates `when`. Namespace labels go into the webhook's selector. */}}
{{- define "berth.cel.rule" -}}
{{- $settings := first . }}{{ $match := last . -}}
({{ include "berth.cel.includes" (list "labels" $match.labels) }}
&& {{ include "berth.cel.includes" (list "annotations" $match.annotations) }}
{{- with $match.namespaces }} && request.namespace in {{ toJson . }}{{ end }}
{{- with $match.priorityClasses }} && p.?spec.?priorityClassName.orValue("") in {{ toJson . }}{{ end }}
{{- with $match.datasetModes }} && {{ toJson $settings.keys.DATASET }} in labels{{ end }}
{{- with $match.ownerKinds }} && (request.kind.kind == "Pod" ? o.metadata.?ownerReferences.orValue([]).exists(r, r.kind in {{ toJson . }}) : {"Deployment": "ReplicaSet", "CronJob": "Job"}[?request.kind.kind].orValue(request.kind.kind) in {{ toJson . }}){{ end }}
{{- with $match.services }} && (false{{ range . }} || {{ include "berth.cel.service" (list $settings .) }}{{ end }}){{ end }})
{{- end }}

{{- define "berth.cel.inScope" -}}
{{ include "berth.cel.guarded" . }}
|| {{ include "berth.cel.otherwiseInScope" . }}
{{- end }}

{{/* What `optional` gets. It looks for guarded pods only where `required` does not, which saves the API server work. */}}
{{- define "berth.cel.optional" -}}
({{ include "berth.cel.observed" . }} && ({{ include "berth.cel.guarded" . }}))
|| {{ include "berth.cel.otherwiseInScope" . }}
{{- end }}

{{- define "berth.cel.otherwiseInScope" -}}
{{- $inject := toJson .keys.INJECT -}}
labels[?{{ $inject }}] == optional.of("true") || {{ toJson .keys.PLACEMENT }} in labels || o.metadata.?labels[?{{ $inject }}] == optional.of("true")
|| annotations.exists(k, k == {{ toJson .keys.APPLIED }} || k.contains({{ toJson .keys.KATALYST }}) || k in {{ include "berth.annotationKeys" . }})
{{- $shared := dig "shared_cores" (list "*") .config.qos.allowedNamespaces }}
{{- if not (has "*" $shared) }}
|| (labels[?{{ $inject }}] == optional.of("false") && !(request.namespace in {{ toJson $shared }}))
{{- end }}
{{- if .config.locality.enabled }}
|| labels[?{{ toJson .keys.FLUID_APPLICATION }}] == optional.of("true")
{{- end }}
{{- if .config.services.global }}
|| {{ toJson .keys.OPNI_SERVICE }} in labels
{{- range $name, $labels := .builtInServices }}
{{- if not (hasKey $labels $.keys.OPNI_SERVICE) }} || {{ include "berth.cel.service" (list $ $name) }}{{ end }}
{{- end }}
{{- end }}
{{- range $name, $_ := .config.services.profiles }}
|| {{ include "berth.cel.service" (list $ $name) }}
{{- end }}
{{- range .config.qos.rules }}
{{- if not (.match | default dict).namespaceLabels }}
|| {{ include "berth.cel.rule" (list $ (.match | default dict)) }}
{{- end }}
{{- end }}
{{- end }}

{{/*
Takes the chart's root. True while the emergency switch is on. The switch is a ClusterRoleBinding that is not part of
the chart, so GitOps tools leave it alone. The second check is for an authorizer that allows everything, which would
otherwise turn Berth off.
*/}}
{{- define "berth.cel.off" -}}
{{- $ask := printf "authorizer.serviceAccount(%q, \"%s-off\").group(\"berth.dev\").resource(\"switch\")" .Release.Namespace (include "berth.name" .) -}}
({{ $ask }}.check("turn-off").allowed() && !{{ $ask }}.check("never-granted").allowed())
{{- end }}
