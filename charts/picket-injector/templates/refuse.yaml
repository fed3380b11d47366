{{- $uid := int .Values.picket.uid }}
# Refuses annotated pods in which picket could not keep its promises.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}
spec:
  {{- include "injector.match" . | nindent 2 }}
  matchConditions:
    - name: annotated
      expression: {{ include "injector.annotated" . | quote }}
  variables:
    - name: mode
      expression: {{ include "injector.mode" . | quote }}
  validations:
    - expression: variables.mode in ["intercept", "explicit"]
      message: the annotation picket-proxy/mode must be intercept or explicit
    - expression: '"picket-proxy/service" in object.metadata.?labels.orValue({})'
      message: the annotation picket-proxy/inject must hold a picket config, which names its service
    - expression: variables.mode != "intercept" || !object.spec.?hostNetwork.orValue(false)
      message: with hostNetwork, picket would intercept the whole node; set the annotation picket-proxy/mode to explicit
    - expression: >-
        variables.mode != "intercept" ||
        (object.spec.containers + object.spec.?initContainers.orValue([])).all(c,
          c.name in ["picket", "picket-copy"] ||
          c.?securityContext.?runAsUser.or(object.spec.?securityContext.?runAsUser).orValue(0) != {{ $uid }})
      message: a container runs as uid {{ $uid }}, which is the picket sidecar's, so its traffic would not be intercepted
    - expression: >-
        object.spec.containers[0].?lifecycle.?postStart.?exec.?command.orValue([]).join(" ").contains("rejoin --post-start")
      message: the first container's postStart hook must run /picket/bin/picket --config /picket/config/picket.yaml rejoin --post-start, or be left out
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}
spec:
  policyName: {{ .Release.Name }}
  validationActions: [Deny]
