service: reporter

leases:
  leader: {}

resources:
  ledger: { url: "http://127.0.0.1:7420", lease: leader, fence: gate }
