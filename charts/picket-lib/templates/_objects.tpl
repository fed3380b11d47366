{{/*
Returns the objects that go with a workload: RBAC, FlowSchema, NetworkPolicy and PodMonitor.

  {{ include "picket.objects" (dict "root" . "name" "my-app" "serviceAccount" "my-app" "selector" (dict "app" "my-app")) }}
*/}}
{{- define "picket.objects" -}}
{{- $picket := .picket | default .root.Values.picket -}}
{{- $facts := include "picket.facts" $picket | fromYaml -}}
{{- include "picket.storeAccess" (merge (dict "picket" $picket) .) }}
{{- include "picket.podMonitor" (merge (dict "picket" $picket) .) }}
{{- with $picket.networkPolicy }}
{{- if .create }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.name }}
  namespace: {{ $.root.Release.Namespace }}
spec:
  podSelector: { matchLabels: {{ toJson $.selector }} }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: {{ $facts.adminPort }} }]
      from: {{ toJson .scrapers }}
    {{- if $facts.serves }}
    - ports: [{ port: {{ $facts.inboundPort }} }]
      from: {{ toJson .callers }}
    - ports: [{ port: {{ $facts.inboundPort }} }]
      from: [{ podSelector: { matchLabels: {{ toJson $.selector }} } }]
    {{- end }}
    {{- range .ingress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes root, picket, name and serviceAccount. */}}
{{- define "picket.storeAccess" -}}
{{- $facts := include "picket.facts" .picket | fromYaml -}}
{{- $home := .root.Release.Namespace -}}
{{- $store := $facts.storeNamespace | default $home -}}
{{- /* Outside the release's namespace, a name must not clash with another namespace's release. */ -}}
{{- $farName := printf "picket.%s.%s" $home .name -}}
{{- $name := eq $store $home | ternary (printf "%s-picket" .name) $farName -}}
{{- if and $facts.kubernetesStore .picket.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $store }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $store }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ quote .serviceAccount }}, namespace: {{ quote $home }} }
{{- end }}
{{- if and $facts.kubernetesStore .picket.flowSchema.create }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $farName }}
spec:
  priorityLevelConfiguration: { name: leader-election }
  matchingPrecedence: 250
  distinguisherMethod: { type: ByUser }
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: { name: {{ quote .serviceAccount }}, namespace: {{ quote $home }} }
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, list, create, update, delete]
          namespaces: [{{ quote $store }}]
{{- end }}
{{- end }}

{{/* Takes root, picket, name and selector. */}}
{{- define "picket.podMonitor" -}}
{{- if .picket.metrics.podMonitor.create }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace }}
  labels: {{ toJson .picket.metrics.podMonitor.labels }}
spec:
  selector: { matchLabels: {{ toJson .selector }} }
  podMetricsEndpoints:
    - port: picket-admin
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_picket_proxy_service]
          targetLabel: picket_proxy_service
{{- end }}
{{- end }}
