# A sharded service whose handler reads a counter and writes it back plus one. Two handlers that
# ran at once for one key would lose an update.
replicas: 3
image: busybox:1.37
command:
  - sh
  - -c
  - |
    mkdir -p /tmp/site/cgi-bin
    echo ok >/tmp/site/health
    cat >/tmp/site/cgi-bin/add <<'END'
    #!/bin/sh
    ledger() { wget -q -O - --header "Picket-Context: $HTTP_PICKET_CONTEXT" "$@" "$LEDGER/cgi-bin/value?$QUERY_STRING"; }
    if count=$(ledger) && sleep 0.02 && ledger --post-data $((count + 1)) >/dev/null; then
      printf 'Content-Type: text/plain\r\n\r\nadded\n'
    else
      printf 'HTTP/1.0 500 Failed\r\n\r\n'
    fi
    END
    chmod +x /tmp/site/cgi-bin/add
    trap exit TERM
    httpd -f -p 8080 -h /tmp/site &
    wait
picket:
  flowSchema: { create: true }
  networkPolicy: { create: true }
  config:
    service: counters
    app: { url: "http://127.0.0.1:8080", health: /health }
    leases:
      counters: { shards: 8 }
    resources:
      ledger: { lease: counters, route: /cgi-bin/value, key: query.key, fence: gate }
    operations:
      add:
        input: { route: POST /cgi-bin/add }
        owner: { lease: counters, key: query.key }
        requires: { serialization: query.key }
