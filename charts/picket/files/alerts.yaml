# picket_proxy_service is the pod label picket-proxy/service. docs/metrics.md has the runbook.
groups:
  - name: picket
    rules:
      - alert: PicketNoHolder
        expr: |
          sum by (namespace, picket_proxy_service, lease) (picket_shards_held)
            < max by (namespace, picket_proxy_service, lease) (picket_shards)
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: Lease {{ $labels.lease }} of {{ $labels.picket_proxy_service }} has shards that nobody holds.
      - alert: PicketRenewalsFailing
        expr: increase(picket_renewal_failures_total[2m]) > 0
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps failing to renew its session with the store."
      - alert: PicketStaleWrites
        expr: increase(picket_requests_refused_total{code="stale-fence"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The gate at {{ $labels.instance }} turned away requests from a deposed owner.
      - alert: PicketUnfencedWrites
        expr: increase(picket_requests_refused_total{code=~"unfenced|unknown-fence"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The gate at {{ $labels.instance }} turned away writes that went round a sidecar.
      - alert: PicketStuckWork
        expr: picket_stuck_invocations > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Ended work of lease {{ $labels.lease }} still runs on {{ $labels.instance }}, and blocks its keys.
      - alert: PicketAwaitingRejoin
        expr: picket_awaiting_rejoin > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} stays out of lease {{ $labels.lease }} until its application is restarted."
