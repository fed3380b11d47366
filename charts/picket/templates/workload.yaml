{{- $values := include "app.values" . | fromYaml }}
{{- $name := include "app.name" . }}
{{- if ne $values.workload "None" }}
apiVersion: {{ eq $values.workload "CronJob" | ternary "batch/v1" "apps/v1" }}
kind: {{ $values.workload }}
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "app.selector" (list . "app") | nindent 4 }}
spec: {{- mergeOverwrite (include "app.workloadSpec" . | fromYaml) $values.workloadSpec | toYaml | nindent 2 }}
{{- if not $values.serviceAccount.name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
{{- end }}
{{- $selector := include "app.selector" (list . "app") | fromYaml }}
{{ include "picket.objects" (dict "root" . "picket" $values.picket "name" $name "serviceAccount" (include "app.serviceAccount" .) "selector" $selector) }}
{{- else if $values.serviceAccount.name }}
{{- $picket := merge $values.picket (dict "config" (dict "service" $name)) }}
{{ include "picket.storeAccess" (dict "root" . "picket" $picket "name" $name "serviceAccount" $values.serviceAccount.name) }}
{{- end }}
