service: nightly

app: { url: "http://127.0.0.1:8080" }

leases:
  leader: {}

resources:
  ledger: { url: "http://127.0.0.1:7420", lease: leader, fence: gate }

operations:
  close-day:
    input: { route: POST /close-day }
    owner: { lease: leader }
