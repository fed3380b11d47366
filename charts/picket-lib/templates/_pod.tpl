{{/*
Returns a pod template with picket added.

  template: {{- include "picket.pod" (dict "root" . "pod" (include "my.pod" .)) | nindent 4 }}
*/}}
{{- define "picket.pod" -}}
{{- $picket := .picket | default .root.Values.picket -}}
{{- $facts := include "picket.facts" $picket | fromYaml -}}
{{- $pod := fromYaml .pod -}}
{{- with $pod.Error }}{{ fail (printf "the pod given to picket.pod is not YAML: %s" .) }}{{ end -}}
{{- $spec := $pod.spec -}}

{{- $app := dict -}}
{{- $name := $picket.container | default (first $spec.containers).name -}}
{{- range $spec.containers }}{{ if eq .name $name }}{{ $app = . }}{{ end }}{{ end -}}
{{- if not $app }}{{ fail (printf "picket.container: the pod has no container named %q" $name) }}{{ end -}}

{{- /* Under exec a drain would kill the command while it shuts down, and exec releases by itself. */ -}}
{{- $drain := list -}}
{{- if $facts.serves -}}
  {{- $drain = list "drain" "--linger" $picket.linger -}}
{{- else if ne $picket.mode "exec" -}}
  {{- $drain = list "drain" -}}
{{- end -}}
{{- $parts := dict "picket" $picket "facts" $facts "spec" $spec "app" $app "drain" $drain -}}
{{- include "picket.wireApp" $parts -}}

{{- $first := list (include "picket.copyContainer" $picket | fromYaml) -}}
{{- if eq $picket.mode "intercept" -}}
  {{- include "picket.checkInterceptable" $parts -}}
  {{- $first = append $first (include "picket.interceptContainer" $picket | fromYaml) -}}
{{- end -}}
{{- $sidecar := dict "picket" $picket "drain" $drain "adminPort" $facts.adminPort "inboundPort" (and $facts.serves $facts.inboundPort) -}}
{{- $first = append $first (include "picket.sidecar" $sidecar | fromYaml) -}}
{{- $_ := set $spec "initContainers" (concat $first ($spec.initContainers | default list)) -}}

{{- $volumes := include "picket.volumes" (dict "annotation" "picket-proxy/config" "files" $picket.files) | fromYamlArray -}}
{{- $_ = set $spec "volumes" (concat ($spec.volumes | default list) $volumes (include "picket.scratchVolumes" . | fromYamlArray)) -}}

{{- $metadata := dict "annotations" (include "picket.annotations" $picket | fromYaml) "labels" (dict "picket-proxy/service" $facts.service) -}}
{{- $_ = set $pod "metadata" (merge ($pod.metadata | default dict) $metadata) -}}
{{- toYaml $pod -}}
{{- end }}

{{- define "picket.checkInterceptable" -}}
{{- if .spec.hostNetwork -}}
  {{- fail "picket.mode: intercept would redirect the whole node's traffic in a pod with hostNetwork; use explicit or exec" -}}
{{- end -}}
{{- $podUser := (.spec.securityContext | default dict).runAsUser -}}
{{- range concat .spec.containers (.spec.initContainers | default list) -}}
  {{- if eq (dig "runAsUser" $podUser (.securityContext | default dict) | int) (int $.picket.uid) -}}
    {{- fail (printf "picket.uid: container %q also runs as %d, so its traffic would not be intercepted; change one of them" .name (int $.picket.uid)) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* Changes the application's container in place. */}}
{{- define "picket.wireApp" -}}
{{- $app := .app -}}
{{- $mode := .picket.mode -}}
{{- $picket := include "picket.inApp" . | fromYamlArray -}}
{{- $hooks := $app.lifecycle | default dict -}}
{{- $_ := set $app "volumeMounts" (concat ($app.volumeMounts | default list) (include "picket.appMounts" . | fromYamlArray)) -}}

{{- if eq $mode "exec" -}}
  {{- if not $app.command -}}
    {{- fail "picket.mode: exec needs the container's command, since the image's own cannot be seen from here" -}}
  {{- end -}}
  {{- if ne (len .facts.processLeases) 1 -}}
    {{- fail "picket.mode: exec needs exactly one lease with pin: process in picket.config.leases" -}}
  {{- end -}}
  {{- $restart := eq (.spec.restartPolicy | default "Always") "Always" | ternary (list "--restart") list -}}
  {{- $_ = set $app "command" (concat $picket (list "exec") $restart (list "--") $app.command) -}}
{{- else if or .facts.processLeases (eq $mode "intercept") -}}
  {{- $rejoin := concat $picket (list "rejoin" "--post-start") -}}
  {{- if eq $mode "intercept" }}{{ $rejoin = concat $rejoin (list "--proxy-uid" (int .picket.uid | toString)) }}{{ end -}}
  {{- if not $hooks.postStart -}}
    {{- $_ = set $hooks "postStart" (dict "exec" (dict "command" $rejoin)) -}}
  {{- else if .facts.processLeases -}}
    {{- fail "lifecycle.postStart: picket needs this hook to rejoin after a restart; remove it, or use picket.mode: exec" -}}
  {{- end -}}
{{- end -}}

{{- if eq $mode "explicit" -}}
  {{- $_ = set $app "env" (concat (include "picket.proxyVariables" .facts.outbound | fromYamlArray) ($app.env | default list)) -}}
{{- end -}}

{{- if .facts.processLeases -}}
  {{- if $app.livenessProbe -}}
    {{- fail "livenessProbe: with pin: process picket needs this probe; remove it, and put its path in picket.config.app.health" -}}
  {{- end -}}
  {{- $_ = set $app "livenessProbe" (merge (dict "httpGet" (dict "path" "/app/livez" "port" .facts.adminPort)) .picket.livenessProbe) -}}
{{- end -}}

{{- /* Holds the application's SIGTERM back until its work has been handed over. */ -}}
{{- if and .facts.serves (not $hooks.preStop) -}}
  {{- $_ = set $hooks "preStop" (dict "exec" (dict "command" (concat $picket .drain (list "--follow")))) -}}
{{- end -}}
{{- with $hooks }}{{ $_ = set $app "lifecycle" . }}{{ end -}}
{{- end }}
