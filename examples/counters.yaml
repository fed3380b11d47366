service: counters

app: { url: "http://127.0.0.1:8080" }

leases:
  counters: { shards: 64 }

resources:
  ledger:
    url: http://127.0.0.1:7420
    lease: counters
    route: /counters/{name}
    key: path.name
    fence: gate

operations:
  add:
    input: { route: "POST /counters/{name}" }
    owner: { lease: counters, key: path.name }
    requires: { serialization: path.name }
