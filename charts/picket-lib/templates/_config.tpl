{{/* What the templates need to know of the config, as YAML. Takes the `picket` values. */}}
{{- define "picket.facts" -}}
{{- $config := .config | required "picket.config is required: put the picket config there" -}}
{{- if kindIs "string" $config -}}
  {{- $config = fromYaml $config -}}
  {{- with $config.Error }}{{ fail (printf "picket.config is not a YAML mapping: %s" .) }}{{ end -}}
{{- end -}}
{{- $store := $config.store | default "kubernetes" -}}
{{- if kindIs "map" $store }}{{ $store = $store.url | default "kubernetes" }}{{ end -}}
{{- if hasPrefix "sqlite:" $store -}}
  {{- fail "picket.config.store is SQLite, so every pod would lead: leave it out to use Kubernetes Leases" -}}
{{- end -}}
{{- $owned := list -}}
{{- range $config.operations }}{{ $owned = append $owned (dig "owner" "lease" "" (. | default dict)) }}{{ end -}}
{{- $processLeases := list -}}
{{- range $name, $lease := $config.leases -}}
  {{- if eq (get ($lease | default dict) "pin" | default (has $name $owned | ternary "context" "process")) "process" -}}
    {{- $processLeases = append $processLeases $name -}}
  {{- end -}}
{{- end -}}
{{- $listen := $config.listen | default dict -}}
service: {{ $config.service | required "picket.config.service is required" | quote }}
resources: {{ keys ($config.resources | default dict) | sortAlpha | toJson }}
serves: {{ not (empty $config.app) }}
processLeases: {{ toJson $processLeases }}
kubernetesStore: {{ hasPrefix "kubernetes" $store }}
storeNamespace: {{ $store | trimPrefix "kubernetes" | trimPrefix "://" | trimSuffix "/" | quote }}
inboundPort: {{ $listen.inbound | default "7410" | toString | splitList ":" | last }}
adminPort: {{ $listen.admin | default "7413" | toString | splitList ":" | last }}
outbound: {{ $listen.outbound | default "127.0.0.1:7411" | quote }}
{{- end }}

{{/*
The pod annotations that carry the config. As part of the pod, a config rolls out and back with
it, and a bad one never reaches an old pod that restarts. Takes the `picket` values.
*/}}
{{- define "picket.annotations" -}}
{{- $facts := include "picket.facts" . | fromYaml -}}
picket-proxy/config: {{ kindIs "string" .config | ternary .config (toYaml .config) | toJson }}
{{- range $name, $text := .files }}
picket-proxy/file.{{ $name }}: {{ toJson $text }}
{{- end }}
{{- if .metrics.annotations }}
prometheus.io/scrape: "true"
prometheus.io/port: {{ quote $facts.adminPort }}
prometheus.io/path: /metrics
{{- end }}
{{- end }}
