# The picket config as it is: a mapping, or text (--set-file picket.config=picket.yaml).
# A change rolls the pods. Keep secrets out of it: use `env`, or a file from `volumeMounts`.
config: null
# Files beside the config, by name, for its `include:` and `ca_file`.
files: {}

# intercept: nftables redirects the declared ports. An init container needs NET_ADMIN.
# explicit:  the application uses HTTP_PROXY or a resource's `listen` port. No privileges.
# exec:      `picket exec` starts the command afresh for each tenure. No privileges.
mode: intercept

# The container that picket serves. Default: the first.
container: ""

image:
  repository: picket
  tag: 0.1.0
  pullPolicy: IfNotPresent

# The sidecar's user. In intercept mode no other container may have it.
uid: 7410

# For the sidecar's container. Mounts name volumes of the pod.
env: []
volumeMounts: []
resources:
  requests: { cpu: 50m, memory: 32Mi }

# How long a terminating pod goes on forwarding after it has handed its shards over, while
# Services and load balancers learn that it is leaving.
linger: 5s

# The timing of the application's probe of /app/livez.
livenessProbe:
  periodSeconds: 3
  timeoutSeconds: 3
  failureThreshold: 3

rbac:
  # A Role for Leases in the store's namespace, if the store is Kubernetes.
  create: true

flowSchema:
  # Gives lease calls the API server's leader-election priority. Needs cluster-wide rights.
  create: false

networkPolicy:
  # Admits only picket's inbound and admin ports, so that no caller goes round the sidecar.
  create: false
  # Peers, as in a NetworkPolicy, besides the other members. Empty admits everybody.
  callers: []
  scrapers: []
  # Further ingress rules, for the pod's other ports.
  ingress: []

metrics:
  # prometheus.io/ annotations, unless the pod has its own.
  annotations: true
  podMonitor:
    create: false
    labels: {}
