# With no image, no picket.config and no gate, the chart installs a small example.

# Default: the release's name.
fullnameOverride: ""

# Deployment, StatefulSet or CronJob. None runs no workload: for a gate alone, or to give RBAC
# to pods that the injector serves.
workload: Deployment
replicas: 2
# For a CronJob.
schedule: ""
# Merged into the workload's spec: strategy, volumeClaimTemplates, timeZone and so on.
workloadSpec: {}

# The application.
image: ""
command: []
args: []
env: []
# Merged into its container: resources, probes, volumeMounts and so on.
container:
  securityContext:
    allowPrivilegeEscalation: false
    capabilities: { drop: [ALL] }
# Merged into the pod's spec: volumes, affinity, imagePullSecrets and so on.
podSpec:
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: { type: RuntimeDefault }
podLabels: {}
podAnnotations: {}

serviceAccount:
  # The name of one that exists. Default: the chart makes one.
  name: ""

# Leads to picket's inbound port, where the config has an `app`.
service:
  type: ClusterIP
  port: 80

# The sidecar. `helm show values` of picket-lib lists the rest.
picket:
  mode: intercept
  config: null

# A gate, reached at http://RELEASE-gate:7420. It reads picket.config too.
gate:
  # The resource of picket.config that it guards. Empty runs no gate.
  resource: ""
  upstream: ""
  observe: false
  # The id of a gate that is dead for good, as the new one's error names it.
  replace: ""
  port: 7420
  storage:
    size: 2Gi
    className: ""
    # No volume claim. After a crash or after effects, a new pod then needs `replace`.
    ephemeral: false
  # Merged into the pod's spec. Its `containers` run beside the gate.
  podSpec: {}

# A PrometheusRule with files/alerts.yaml. The rules cover every service, so install them once.
alerts:
  create: false
  labels: {}

# A ConfigMap with files/dashboard.json, for Grafana's dashboard loader.
dashboard:
  create: false
  labels: { grafana_dashboard: "1" }

example:
  workerImage: curlimages/curl:8.11.1
  serverImage: busybox:1.37
