{{- $values := include "app.values" . | fromYaml }}
{{- if has $values.workload (list "Deployment" "StatefulSet") }}
{{- $facts := include "picket.facts" $values.picket | fromYaml }}
{{- if $facts.serves }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "app.name" . }}
  namespace: {{ .Release.Namespace }}
spec:
  type: {{ $values.service.type }}
  selector: {{- include "app.selector" (list . "app") | nindent 4 }}
  ports:
    - { name: http, port: {{ int $values.service.port }}, targetPort: {{ $facts.inboundPort }} }
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "app.name" . }}-members
  namespace: {{ .Release.Namespace }}
spec:
  clusterIP: None
  selector: {{- include "app.selector" (list . "app") | nindent 4 }}
  ports:
    - { name: picket-admin, port: {{ $facts.adminPort }} }
{{- end }}
