{{- define "app.name" -}}
{{ .Values.fullnameOverride | default .Release.Name | trunc 47 | trimSuffix "-" }}
{{- end }}

{{- define "app.isExample" -}}
{{ if not (or .Values.image .Values.picket.config .Values.gate.resource (eq .Values.workload "None")) }}true{{ end }}
{{- end }}

{{/* The values, with the example's where the user gave none. */}}
{{- define "app.values" -}}
{{- $values := deepCopy (toYaml .Values | fromYaml) -}}
{{- if include "app.isExample" . -}}
  {{- $values = mergeOverwrite $values (tpl (.Files.Get "files/example.yaml") . | fromYaml) -}}
{{- end -}}
{{- toYaml $values -}}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "app.selector" -}}
app.kubernetes.io/name: {{ include "app.name" (first .) | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "app.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "app.name" .) }}
{{- end }}

{{- define "app.pod" -}}
{{- $values := include "app.values" . | fromYaml -}}
{{- $image := $values.image | required "image is required, unless workload is None" -}}
{{- $app := dict "name" "app" "image" $image "terminationMessagePolicy" "FallbackToLogsOnError" -}}
{{- range $key := list "command" "args" "env" }}{{ with get $values $key }}{{ $_ := set $app $key . }}{{ end }}{{ end -}}
{{- $spec := dict "serviceAccountName" (include "app.serviceAccount" .) -}}
{{- if eq $values.workload "CronJob" }}{{ $_ := set $spec "restartPolicy" "Never" }}{{ end -}}
{{- $spec = merge $values.podSpec $spec -}}
{{- $_ := set $spec "containers" (prepend ($spec.containers | default list) (merge $values.container $app)) -}}
metadata:
  labels: {{ merge (include "app.selector" (list . "app") | fromYaml) $values.podLabels | toJson }}
  annotations: {{ toJson $values.podAnnotations }}
spec: {{ toJson $spec }}
{{- end }}

{{- define "app.workloadSpec" -}}
{{- $values := include "app.values" . | fromYaml -}}
{{- $pod := include "picket.pod" (dict "root" . "picket" $values.picket "pod" (include "app.pod" .)) | fromYaml | toJson -}}
{{- if eq $values.workload "CronJob" -}}
schedule: {{ $values.schedule | required "schedule is required for a CronJob" | quote }}
concurrencyPolicy: Forbid
jobTemplate: { spec: { template: {{ $pod }} } }
{{- else -}}
replicas: {{ int $values.replicas }}
selector:
  matchLabels: {{- include "app.selector" (list . "app") | nindent 4 }}
template: {{ $pod }}
{{- if eq $values.workload "StatefulSet" }}
serviceName: {{ include "app.name" . }}-members
{{- else if ne (dig "strategy" "type" "" $values.workloadSpec) "Recreate" }}
strategy:
  rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
{{- end }}
{{- end }}
{{- end }}
