# Limits injection to some namespaces, as in a webhook's namespaceSelector.
namespaceSelector: {}

# The sidecar: image, uid, env, resources, linger and livenessProbe, as in picket-lib.
picket:
  # intercept or explicit, for pods that have no picket-proxy/mode annotation.
  mode: intercept
