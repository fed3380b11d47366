{{/* The parts that the library and the injector both add to a pod. `picket` is the values. */}}

{{- define "picket.image" -}}
{{ .image.repository }}:{{ .image.tag }}
{{- end }}

{{- define "picket.securityContext" -}}
runAsUser: {{ int .uid }}
runAsGroup: {{ int .uid }}
runAsNonRoot: true
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
seccompProfile: { type: RuntimeDefault }
{{- end }}

{{/* What every container of picket's image has. Takes the `picket` values. */}}
{{- define "picket.container" -}}
image: {{ include "picket.image" . | quote }}
imagePullPolicy: {{ .image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson .resources }}
{{- end }}

{{/* What `picket run` and `picket gate` both have. Takes picket and adminPort. */}}
{{- define "picket.server" -}}
{{ include "picket.container" .picket }}
securityContext: {{- include "picket.securityContext" .picket | nindent 2 }}
env:
  - { name: PICKET_CONFIG, value: /etc/picket/picket.yaml }
  - { name: PICKET_STATE_DIR, value: /var/run/picket }
  {{- range .picket.env }}
  - {{ toJson . }}
  {{- end }}
volumeMounts:
  - { name: picket-config, mountPath: /etc/picket, readOnly: true }
  - { name: picket-state, mountPath: /var/run/picket }
  - { name: picket-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }
  {{- range .picket.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
startupProbe:
  httpGet: { path: /readyz, port: {{ .adminPort }} }
  periodSeconds: 1
  failureThreshold: 120
readinessProbe:
  httpGet: { path: /readyz, port: {{ .adminPort }} }
  timeoutSeconds: 3
livenessProbe:
  httpGet: { path: /livez, port: {{ .adminPort }} }
  timeoutSeconds: 3
{{- end }}

{{/* Takes picket, adminPort, inboundPort (if it serves), and drain. */}}
{{- define "picket.sidecar" -}}
name: picket
args: [run]
restartPolicy: Always
{{ include "picket.server" . }}
ports:
  - { name: picket-admin, containerPort: {{ .adminPort }} }
  {{- with .inboundPort }}
  - { name: picket-inbound, containerPort: {{ . }} }
  {{- end }}
{{- with .drain }}
lifecycle:
  preStop: { exec: { command: {{ concat (list "picket") . | toJson }} } }
{{- end }}
{{- end }}

{{/* Takes the `picket` values. */}}
{{- define "picket.interceptContainer" -}}
name: picket-intercept
args: [intercept, --config, /etc/picket/picket.yaml, --proxy-uid, {{ int .uid | quote }}]
{{ include "picket.container" . }}
{{- with .env }}
env: {{ toJson . }}
{{- end }}
volumeMounts:
  - { name: picket-config, mountPath: /etc/picket, readOnly: true }
  {{- range .volumeMounts }}
  - {{ toJson . }}
  {{- end }}
securityContext:
  runAsUser: 0
  runAsNonRoot: false
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL], add: [NET_ADMIN] }
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{/* Lends the static binary to the application's container. Takes the `picket` values. */}}
{{- define "picket.copyContainer" -}}
name: picket-copy
command: [cp, /usr/local/bin/picket, /picket/bin/picket]
{{ include "picket.container" . }}
securityContext: {{- include "picket.securityContext" . | nindent 2 }}
volumeMounts:
  - { name: picket-bin, mountPath: /picket/bin }
{{- end }}

{{- define "picket.appMounts" -}}
- { name: picket-bin, mountPath: /picket/bin, readOnly: true }
- { name: picket-config, mountPath: /picket/config, readOnly: true }
{{- end }}

{{/* The command that runs picket in the application's container, as a list. */}}
{{- define "picket.inApp" -}}
[/picket/bin/picket, --config, /picket/config/picket.yaml]
{{- end }}

{{/*
The config, and a token that only picket's container mounts. Takes annotation (which holds the
config) and files.
*/}}
{{- define "picket.volumes" -}}
- name: picket-config
  downwardAPI:
    items:
      - path: picket.yaml
        fieldRef: { fieldPath: "metadata.annotations['{{ .annotation }}']" }
      {{- range $name, $_ := .files }}
      - path: {{ quote $name }}
        fieldRef: { fieldPath: "metadata.annotations['picket-proxy/file.{{ $name }}']" }
      {{- end }}
- name: picket-token
  projected:
    sources:
      - serviceAccountToken: { path: token }
      - configMap: { name: kube-root-ca.crt, items: [{ key: ca.crt, path: ca.crt }] }
      - downwardAPI: { items: [{ path: namespace, fieldRef: { fieldPath: metadata.namespace } }] }
{{- end }}

{{- define "picket.scratchVolumes" -}}
- { name: picket-state, emptyDir: {} }
- { name: picket-bin, emptyDir: {} }
{{- end }}

{{/* Takes the outbound address. */}}
{{- define "picket.proxyVariables" -}}
- { name: http_proxy, value: "http://{{ . }}" }
- { name: HTTP_PROXY, value: "http://{{ . }}" }
- { name: NODE_USE_ENV_PROXY, value: "1" }
{{- end }}
