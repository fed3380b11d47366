{{- $picket := .Values.picket }}
{{- if eq $picket.mode "exec" }}{{ fail "picket.mode: the injector has the modes intercept and explicit" }}{{ end }}
{{- $version := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" | ternary "v1" "v1beta1" }}
{{- $inApp := include "picket.inApp" . | fromYamlArray }}
{{- $drain := list "drain" "--linger" $picket.linger }}
{{- $sidecar := include "picket.sidecar" (dict "picket" $picket "drain" $drain "adminPort" 7413) | fromYaml }}
{{- /* The probes cannot follow a listen.admin in the annotation, so it follows them. */}}
{{- $_ := set $sidecar "env" (append $sidecar.env (dict "name" "PICKET_LISTEN__ADMIN" "value" "0.0.0.0:7413")) }}
{{- $volumes := concat (include "picket.volumes" (dict "annotation" "picket-proxy/inject") | fromYamlArray) (include "picket.scratchVolumes" . | fromYamlArray) }}
{{- $rejoin := concat $inApp (list "rejoin" "--post-start") }}
{{- $checkedRejoin := concat $rejoin (list "--proxy-uid" (int $picket.uid | toString)) }}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}
spec:
  {{- include "injector.match" . | nindent 2 }}
  reinvocationPolicy: Never
  matchConditions:
    - name: annotated
      expression: {{ include "injector.annotated" . | quote }}
    - name: not-yet-injected
      expression: '!object.spec.?initContainers.orValue([]).exists(c, c.name == "picket")'
  variables:
    - name: intercept
      expression: {{ printf "%s == \"intercept\"" (include "injector.mode" .) | quote }}
    - name: config
      expression: 'object.metadata.annotations["picket-proxy/inject"]'
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          {{- include "cel.addToList" (dict "field" "object.spec.initContainers" "path" "/spec/initContainers" "first" true "items" (list (include "picket.copyContainer" $picket | fromYaml) $sidecar)) | nindent 10 }}
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          {{- include "cel.addToList" (dict "field" "object.spec.volumes" "path" "/spec/volumes" "items" $volumes) | nindent 10 }}
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          {{- include "cel.addToList" (dict "field" "object.spec.containers[0].volumeMounts" "path" "/spec/containers/0/volumeMounts" "items" (include "picket.appMounts" $ | fromYamlArray)) | nindent 10 }}
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          variables.intercept
          ? [JSONPatch{op: "add", path: "/spec/initContainers/1", value: {{ include "cel" (include "picket.interceptContainer" $picket | fromYaml) }}}]
          :
          {{- include "cel.addToList" (dict "field" "object.spec.containers[0].env" "path" "/spec/containers/0/env" "first" true "items" (include "picket.proxyVariables" "127.0.0.1:7411" | fromYamlArray)) | nindent 10 }}
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          (has(object.spec.containers[0].lifecycle) ? [] : [JSONPatch{op: "add", path: "/spec/containers/0/lifecycle", value: {}}])
          + (object.spec.containers[0].?lifecycle.?postStart.hasValue() ? [] : [
            JSONPatch{op: "add", path: "/spec/containers/0/lifecycle/postStart", value: {"exec": {"command":
              variables.intercept ? {{ toJson $checkedRejoin }} : {{ toJson $rejoin }}}}}])
          + (object.spec.containers[0].?lifecycle.?preStop.hasValue() ? [] : [
            JSONPatch{op: "add", path: "/spec/containers/0/lifecycle/preStop", value: {"exec": {"command": {{ concat $inApp $drain (list "--follow") | toJson }}}}}])
          + [JSONPatch{op: "add", path: "/spec/containers/0/livenessProbe", value: {{ include "cel" (merge (dict "httpGet" (dict "path" "/app/livez" "port" 7413)) $picket.livenessProbe) }}}]
          + (object.spec.containers[0].?livenessProbe.?initialDelaySeconds.hasValue() ? [
            JSONPatch{op: "add", path: "/spec/containers/0/livenessProbe/initialDelaySeconds", value: object.spec.containers[0].livenessProbe.initialDelaySeconds}] : [])
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          (has(object.metadata.labels) ? [] : [JSONPatch{op: "add", path: "/metadata/labels", value: {}}])
          + variables.config.findAll(r'''(?m)(^|[{,]\s*)"?service"?:\s*["']?[\w.-]+''', 1).map(found,
            JSONPatch{op: "add", path: "/metadata/labels/picket-proxy~1service", value: found.find(r'[\w.-]+$')})
          {{- if $picket.metrics.annotations }}
          + ("prometheus.io/port" in object.metadata.annotations ? [] : [
            JSONPatch{op: "add", path: "/metadata/annotations/prometheus.io~1scrape", value: "true"},
            JSONPatch{op: "add", path: "/metadata/annotations/prometheus.io~1port", value: "7413"}])
          {{- end }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}
spec:
  policyName: {{ .Release.Name }}
