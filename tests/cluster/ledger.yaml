# The counters' storage behind its gate, as a release of its own.
workload: None
gate:
  resource: ledger
  upstream: http://127.0.0.1:8080
  storage: { ephemeral: true }
  podSpec:
    terminationGracePeriodSeconds: 1
    containers:
      - name: ledger
        image: busybox:1.37
        command:
          - sh
          - -c
          - |
            mkdir -p /tmp/site/cgi-bin /tmp/values
            cat >/tmp/site/cgi-bin/value <<'END'
            #!/bin/sh
            file=/tmp/values/$QUERY_STRING
            if [ "$REQUEST_METHOD" = POST ]; then head -c "$CONTENT_LENGTH" >"$file"; fi
            printf 'Content-Type: text/plain\r\n\r\n'
            cat "$file" 2>/dev/null || echo 0
            END
            chmod +x /tmp/site/cgi-bin/value
            exec httpd -f -p 127.0.0.1:8080 -h /tmp/site
