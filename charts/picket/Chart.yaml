apiVersion: v2
name: picket
description: Runs an image with the picket sidecar, and a gate in front of its resource
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
dependencies:
  - name: picket-lib
    alias: picket
    version: 0.1.0
