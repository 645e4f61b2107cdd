{{/*
The guards and policies of webhook/expanders/guards.py, in CEL. tests/chart/test_guards.py checks that they agree.

Takes (list SETTINGS POLICY CALLED). POLICY is an entry of `policies`, or empty. CALLED is whether Berth is called in
the namespace. Gives JSON with a list under `guards`. A guard's `test` is true if the pod breaks it, and `had` is true
if the stored pod did so already. Both read `labels` and `annotations`.
*/}}
{{- define "berth.guards" -}}
{{- $settings := first . }}{{ $policy := index . 1 }}{{ $called := last . }}
{{- $keys := $settings.keys }}{{ $qos := $settings.config.qos }}{{ $guards := list }}
{{- $hasLevels := kindIs "slice" $policy.levels }}

{{- $states := dict }}{{ $statesAny := list }}
{{- range $level := $settings.levels }}
{{- $pairs := list }}
{{- range $key, $value := merge (dict $keys.LEVEL $level) (dig $level dict $qos.levelSelectors) }}
{{- $pairs = append $pairs (printf "annotations[?%s] == optional.of(%s)" (toJson $key) (toJson $value)) }}
{{- end }}
{{- $_ := set $states $level (join " || " $pairs) }}{{ $statesAny = concat $statesAny $pairs }}
{{- end }}

{{- range $level := $settings.levels }}
{{- $namespaces := dig $level (list "*") $qos.allowedNamespaces }}
{{- $forbidden := ternary "" (printf "!(request.namespace in %s)" (toJson $namespaces)) (has "*" $namespaces) }}
{{- $by := "qos.allowedNamespaces" }}
{{- if and $hasLevels (not (has $level $policy.levels)) }}{{ $forbidden = "true" }}{{ $by = "the namespace's policy" }}{{ end }}
{{- if $forbidden }}
{{- $has := get $states $level }}{{ $test := $has }}
{{- $message := printf "level_forbidden: %s forbids %s here" $by $level }}
{{- if eq $level "shared_cores" }}
{{- /* A pod that states no level has this one. A new one may, unless it has opted out or its policy lists levels. */}}
{{- $none := printf "!(%s)" (join " || " $statesAny) }}
{{- $optedOut := ternary (printf "labels[?%s] == optional.of(\"false\")" (toJson $keys.INJECT)) "false" $called }}
{{- $test = printf "%s || (%s && (oldObject != null || %s))" $has $none (ternary "true" $optedOut $hasLevels) }}
{{- $has = printf "%s || %s" $has $none }}
{{- $message = printf "%s. A pod with no annotation %s has that level; Berth adds a policy's default only while it is up" $message $keys.LEVEL }}
{{- end }}
{{- $guards = append $guards (dict "test" (printf "((%s) && %s)" $test $forbidden) "had" $has "message" $message) }}
{{- if eq $level "system_cores" }}
{{- $texts := list }}
{{- range $family, $key := $settings.enhancementAnnotations }}
{{- $source := printf "annotations[?%s]" (toJson $key) }}
{{- range dig $family list $qos.enhancementAliases }}{{ $source = printf "%s.or(annotations[?%s])" $source (toJson .) }}{{ end }}
{{- $texts = append $texts (printf "string(%s.orValue(\"\"))" $source) }}
{{- end }}
{{- $top := printf "[%s].exists(text, text != \"\" && text.matches(%s))" (join ", " $texts) (toJson $settings.topOomPriority) }}
{{- $message := "oom_priority_forbidden: oom_priority 300 is allowed only where system_cores is" }}
{{- $guards = append $guards (dict "test" (printf "(%s && %s)" $top $forbidden) "had" $top "message" $message) }}
{{- end }}
{{- end }}
{{- end }}

{{- $isOpen := and (has "*" $qos.classIdNamespaces) (not $hasLevels) }}
{{- if not (or $isOpen (and $called (include "berth.writesClassIds" $settings))) }}
{{- $key := $settings.config.network.netClassAnnotationKey }}
{{- $test := printf "(%s in annotations && !(request.namespace in %s))" (toJson $key) (toJson $qos.classIdNamespaces) }}
{{- $had := printf "annotations[?%[1]s] == object.metadata.?annotations[?%[1]s]" (toJson $key) }}
{{- $message := printf "class_id_forbidden: annotation %s may not be set in this namespace; see qos.classIdNamespaces" $key }}
{{- $guards = append $guards (dict "test" $test "had" $had "message" $message) }}
{{- end }}

{{- range $placement, $operator := dict "Exclusive" "!=" "Shared" "==" }}
{{- $is := printf "(%s in labels && string(labels[?%s].orValue(\"\")).lowerAscii() %s \"shared\")" (toJson $keys.DATASET) (toJson $keys.PLACEMENT) $operator }}
{{- $namespaces := $settings.config.placement.namespaces }}
{{- if and (kindIs "slice" $policy.placements) (not (has $placement $policy.placements)) }}
{{- $message := printf "placement_forbidden: the namespace's policy allows no %s worker" $placement }}
{{- $guards = append $guards (dict "test" $is "had" $is "message" $message) }}
{{- else if and (eq $placement "Exclusive") (kindIs "slice" $namespaces) }}
{{- $test := printf "(%s && !(request.namespace in %s))" $is (toJson $namespaces) }}
{{- $guards = append $guards (dict "test" $test "had" $is "message" "exclusive_forbidden: placement.namespaces allows no Exclusive worker here") }}
{{- end }}
{{- end }}

{{- $stray := printf "(labels[?%s] == optional.of(\"Exclusive\") && !(%s in labels))" (toJson $keys.PLACEMENT) (toJson $keys.DATASET) }}
{{- $message := printf "not_a_worker: only a pod with the label %s may have %s=Exclusive, which keeps workers off its node" $keys.DATASET $keys.PLACEMENT }}
{{- $guards = append $guards (dict "test" $stray "had" $stray "message" $message) }}
{{- dict "guards" $guards | toJson }}
{{- end }}

{{/* Takes (list OBJECT EXPRESSION). It gives the expression the object's `labels` and `annotations`. */}}
{{- define "berth.cel.of" -}}
[{{ first . }}.metadata.?labels.orValue({})].exists(labels, [{{ first . }}.metadata.?annotations.orValue({})].exists(annotations,
  {{ last . }}))
{{- end }}
