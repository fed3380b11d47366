apiVersion: v2
name: picket-injector
description: Adds the picket sidecar to annotated pods, with an admission policy and no webhook
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.34.0-0"
dependencies:
  - name: picket-lib
    alias: picket
    version: 0.1.0
