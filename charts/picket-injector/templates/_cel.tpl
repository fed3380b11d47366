{{/* Any value as a CEL literal. CEL wants one type for a literal's elements, hence the dyn(). */}}
{{- define "cel" -}}
{{- if kindIs "map" . -}}
{ {{- range $key, $value := . }}{{ toJson $key }}: dyn({{ include "cel" $value }}), {{ end -}} }
{{- else if kindIs "slice" . -}}
[ {{- range . }}dyn({{ include "cel" . }}), {{ end -}} ]
{{- else -}}
{{ toJson . }}
{{- end -}}
{{- end }}

{{/*
CEL for the patches that add `items` to the list at `path`, which `field` reads and which may be
missing. `first` puts them ahead of what is there.
*/}}
{{- define "cel.addToList" -}}
(has({{ .field }}) ? [] : [JSONPatch{op: "add", path: "{{ .path }}", value: []}]) + [
{{- range $index, $item := .items }}
  JSONPatch{op: "add", path: "{{ $.path }}/{{ $.first | default false | ternary $index "-" }}", value: {{ include "cel" $item }}},
{{- end }}
]
{{- end }}

{{- define "injector.match" -}}
matchConstraints:
  namespaceSelector: {{ toJson .Values.namespaceSelector }}
  resourceRules:
    - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }
failurePolicy: Fail
{{- end }}

{{- define "injector.annotated" -}}
has(object.metadata.annotations) && "picket-proxy/inject" in object.metadata.annotations
{{- end }}

{{- define "injector.mode" -}}
object.metadata.annotations[?"picket-proxy/mode"].orValue({{ quote .Values.picket.mode }})
{{- end }}
