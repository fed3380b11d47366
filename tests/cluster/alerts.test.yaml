# For `promtool test rules`.
rule_files: [../../charts/picket/files/alerts.yaml]
evaluation_interval: 15s

tests:
  - name: a takeover is quiet, a lease that stays free is not, and another service hides nothing
    interval: 15s
    input_series:
      - { series: 'picket_shards{picket_proxy_service="a",lease="l",instance="1"}', values: 1x20 }
      - { series: 'picket_shards{picket_proxy_service="a",lease="l",instance="2"}', values: 1x20 }
      - { series: 'picket_shards_held{picket_proxy_service="a",lease="l",instance="1"}', values: 1 1 0x18 }
      - { series: 'picket_shards_held{picket_proxy_service="a",lease="l",instance="2"}', values: 0 0 0 1x4 0x12 }
      - { series: 'picket_shards{picket_proxy_service="b",lease="l",instance="3"}', values: 1x20 }
      - { series: 'picket_shards_held{picket_proxy_service="b",lease="l",instance="3"}', values: 1x20 }
    alert_rule_test:
      - { eval_time: 30s, alertname: PicketNoHolder }
      - { eval_time: 90s, alertname: PicketNoHolder }
      - eval_time: 3m
        alertname: PicketNoHolder
        exp_alerts:
          - exp_labels: { severity: critical, picket_proxy_service: a, lease: l }
            exp_annotations: { summary: Lease l of a has shards that nobody holds. }

  - name: one failed renewal is quiet, and a run of them is not
    interval: 15s
    input_series:
      - { series: 'picket_renewal_failures_total{instance="once"}', values: 0 1x30 }
      - { series: 'picket_renewal_failures_total{instance="always"}', values: 0+1x30 }
    alert_rule_test:
      - { eval_time: 1m, alertname: PicketRenewalsFailing }
      - eval_time: 4m
        alertname: PicketRenewalsFailing
        exp_alerts:
          - exp_labels: { severity: warning, instance: always }
            exp_annotations: { summary: always keeps failing to renew its session with the store. }

  - name: the gate's refusals fire and then clear, and a standby's do not fire
    interval: 1m
    input_series:
      - { series: 'picket_requests_refused_total{instance="g",code="stale-fence"}', values: 0 0 1x20 }
      - { series: 'picket_requests_refused_total{instance="g",code="unfenced"}', values: 0 0 1x20 }
      - { series: 'picket_requests_refused_total{instance="s",code="not-holder"}', values: 0+60x20 }
    alert_rule_test:
      - eval_time: 3m
        alertname: PicketStaleWrites
        exp_alerts:
          - exp_labels: { severity: warning, instance: g, code: stale-fence }
            exp_annotations: { summary: The gate at g turned away requests from a deposed owner. }
      - eval_time: 3m
        alertname: PicketUnfencedWrites
        exp_alerts:
          - exp_labels: { severity: warning, instance: g, code: unfenced }
            exp_annotations: { summary: The gate at g turned away writes that went round a sidecar. }
      - { eval_time: 15m, alertname: PicketStaleWrites }

  - name: stuck work and a wait to rejoin fire only if they last
    interval: 1m
    input_series:
      - { series: 'picket_stuck_invocations{instance="a",lease="l"}', values: 0 1x5 }
      - { series: 'picket_awaiting_rejoin{instance="a",lease="l"}', values: 0 1x5 }
    alert_rule_test:
      - { eval_time: 90s, alertname: PicketStuckWork }
      - { eval_time: 90s, alertname: PicketAwaitingRejoin }
      - eval_time: 4m
        alertname: PicketStuckWork
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, lease: l }
            exp_annotations: { summary: "Ended work of lease l still runs on a, and blocks its keys." }
      - eval_time: 4m
        alertname: PicketAwaitingRejoin
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, lease: l }
            exp_annotations: { summary: a stays out of lease l until its application is restarted. }
