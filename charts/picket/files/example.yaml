# The values of the example: two workers report once a second, and only the leader's reports
# reach a web server that knows nothing of fences.
image: {{ .Values.example.workerImage | quote }}
command:
  - sh
  - -c
  - |
    trap exit TERM
    while :; do
      curl -sS --max-time 5 --data "$HOSTNAME" http://{{ include "app.name" . }}-gate:{{ .Values.gate.port }}/cgi-bin/report
      sleep 1
    done
picket:
  config:
    service: {{ include "app.name" . | quote }}
    leases:
      leader: {}
    resources:
      reports:
        url: http://{{ include "app.name" . }}-gate:{{ .Values.gate.port }}
        lease: leader
        fence: gate
gate:
  resource: reports
  upstream: http://127.0.0.1:8080
  storage: { ephemeral: true }
  podSpec:
    terminationGracePeriodSeconds: 5
    volumes: [{ name: site, emptyDir: {} }]
    containers:
      - name: reports
        image: {{ .Values.example.serverImage | quote }}
        securityContext: {{- include "picket.securityContext" .Values.picket | nindent 10 }}
        volumeMounts: [{ name: site, mountPath: /site }]
        command:
          - sh
          - -c
          - |
            mkdir -p /site/cgi-bin
            cat >/site/cgi-bin/report <<'END'
            #!/bin/sh
            line="report from $(head -c "$CONTENT_LENGTH") with fence $HTTP_PICKET_FENCE"
            echo "$line" >&2
            printf 'Content-Type: text/plain\r\n\r\n%s\n' "$line"
            END
            chmod +x /site/cgi-bin/report
            exec httpd -f -p 127.0.0.1:8080 -h /site
