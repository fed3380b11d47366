apiVersion: v2
name: picket-lib
description: Templates that add the picket sidecar to a workload of your own chart
type: library
version: 0.1.0
appVersion: 0.1.0
