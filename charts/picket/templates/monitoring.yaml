{{- if .Values.alerts.create }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "app.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.alerts.labels }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.create }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "app.name" . }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.dashboard.labels }}
data:
  picket.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
