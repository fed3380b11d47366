{{- $values := include "app.values" . | fromYaml }}
{{- if $values.picket.config }}
{{- $picket := $values.picket }}
{{- $facts := include "picket.facts" $picket | fromYaml }}
{{- $running := and (has $values.workload (list "Deployment" "StatefulSet")) (gt (int $values.replicas) 0) }}
# Proves the requirements, reads the store and, where members run, waits for a holder.
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "app.name" . }}-test
  namespace: {{ .Release.Namespace }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    {{- omit (include "picket.annotations" $picket | fromYaml) "prometheus.io/scrape" | toYaml | nindent 4 }}
spec:
  restartPolicy: Never
  {{- $gateOnly := and (eq $values.workload "None") $values.gate.resource }}
  serviceAccountName: {{ if $gateOnly }}{{ include "app.name" . }}-gate{{ else }}{{ include "app.serviceAccount" . }}{{ end }}
  {{- $podSpec := empty $gateOnly | ternary $values.podSpec $values.gate.podSpec }}
  imagePullSecrets: {{ $podSpec.imagePullSecrets | default list | toJson }}
  containers:
    - name: test
      {{- $server := include "picket.server" (dict "picket" $picket "adminPort" $facts.adminPort) | fromYaml }}
      {{- omit $server "startupProbe" "readinessProbe" "livenessProbe" | toYaml | nindent 6 }}
      command:
        - sh
        - -ec
        - |
          picket check
          {{- if $running }}
          for _ in $(seq 60); do
            if picket status --json | grep -q '"fence"'; then exec picket status; fi
            sleep 1
          done
          picket status
          echo "no member holds a lease" >&2
          exit 1
          {{- else }}
          picket status
          {{- end }}
  volumes:
    {{- include "picket.volumes" (dict "annotation" "picket-proxy/config" "files" $picket.files) | nindent 4 }}
    - { name: picket-state, emptyDir: {} }
    {{- range $podSpec.volumes }}
    {{- if not .persistentVolumeClaim }}
    - {{ toJson . }}
    {{- end }}
    {{- end }}
{{- end }}
