{{- $values := include "app.values" . | fromYaml }}
{{- $gate := $values.gate }}
{{- if $gate.resource }}
{{- $picket := $values.picket }}
{{- $facts := include "picket.facts" $picket | fromYaml }}
{{- if not (has $gate.resource $facts.resources) }}
  {{- fail (printf "gate.resource: picket.config.resources has no %q" $gate.resource) }}
{{- end }}
{{- $name := printf "%s-gate" (include "app.name" .) }}
{{- $selector := include "app.selector" (list . "gate") | fromYaml }}
{{- $port := int $gate.port }}
{{- $args := list "gate" $gate.resource "--listen" (printf "0.0.0.0:%d" $port) "--admin" (printf "0.0.0.0:%v" $facts.adminPort) "--upstream" (required "gate.upstream is required for a gate" $gate.upstream) }}
{{- if $gate.observe }}{{ $args = append $args "--observe" }}{{ end }}
{{- with $gate.replace }}{{ $args = concat $args (list "--replace" .) }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - { name: http, port: {{ $port }} }
---
# Exactly one gate may serve a resource, and a StatefulSet starts no pod before the last is gone.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $selector }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  # Lets an upgrade replace a pod that never became ready.
  podManagementPolicy: Parallel
  selector: { matchLabels: {{ toJson $selector }} }
  template:
    metadata:
      labels: {{ merge (dict "picket-proxy/service" $facts.service) $selector | toJson }}
      annotations: {{- include "picket.annotations" $picket | nindent 8 }}
    spec:
      {{- $defaults := dict "serviceAccountName" $name "automountServiceAccountToken" false "terminationGracePeriodSeconds" 60 "securityContext" (dict "fsGroup" (int $picket.uid)) }}
      {{- omit (merge $gate.podSpec $defaults) "containers" "volumes" | toYaml | nindent 6 }}
      containers:
        - name: gate
          args: {{ toJson $args }}
          ports:
            - { name: http, containerPort: {{ $port }} }
            - { name: picket-admin, containerPort: {{ $facts.adminPort }} }
          {{- include "picket.server" (dict "picket" $picket "adminPort" $facts.adminPort) | nindent 10 }}
        {{- range $gate.podSpec.containers }}
        - {{ toJson . }}
        {{- end }}
      volumes:
        {{- include "picket.volumes" (dict "annotation" "picket-proxy/config" "files" $picket.files) | nindent 8 }}
        {{- range $gate.podSpec.volumes }}
        - {{ toJson . }}
        {{- end }}
  {{- if $gate.storage.ephemeral }}
        - { name: picket-state, emptyDir: {} }
  {{- else }}
  volumeClaimTemplates:
    - metadata: { name: picket-state }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: {{ $gate.storage.size }} } }
        {{- with $gate.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
{{- $parts := dict "root" . "picket" $picket "name" $name "serviceAccount" $name "selector" $selector }}
{{ include "picket.storeAccess" $parts }}
{{ include "picket.podMonitor" $parts }}
{{- if $picket.networkPolicy.create }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
spec:
  podSelector: { matchLabels: {{ toJson $selector }} }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: {{ $facts.adminPort }} }]
      from: {{ toJson $picket.networkPolicy.scrapers }}
    - ports: [{ port: {{ $port }} }]
      from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: {{ and $facts.kubernetesStore $facts.storeNamespace | default .Release.Namespace | quote }} }
          podSelector:
            matchLabels: { picket-proxy/service: {{ quote $facts.service }} }
        {{- range $picket.networkPolicy.callers }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
