{{- /* Renders nothing. It fails the install if the values name a setting that no longer exists. */}}
{{- if .Values.enabled }}
{{- $settings := include "berth.settings" . | fromJson }}
{{- $named := list }}
{{- range $path := append $settings.removedValues (list "config" "placement" "schedulerName") }}
{{- $value := $.Values }}
{{- range $path }}{{ $value = index ($value | default dict) . }}{{ end }}
{{- if not (kindIs "invalid" $value) }}{{ $named = append $named (join "." $path) }}{{ end }}
{{- end }}
{{- if eq $settings.config.placement.route "schedulerName" }}{{ $named = append $named "config.placement.route=schedulerName" }}{{ end }}
{{- with $named }}
{{- fail (printf "the values have %s: %s. If you did not set that, use --reset-then-reuse-values in place of --reuse-values, which keeps the old chart's defaults" (join ", " .) $settings.schedulerRemoved) }}
{{- end }}
{{- end }}
