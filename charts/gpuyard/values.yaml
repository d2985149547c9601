# The defaults give the same objects as `kubectl apply -k manifests/`.

image:
  # No image is published: docs/install.md says how to build one.
  repository: gpuyard
  # By default the chart's appVersion.
  tag: ""
imagePullSecrets: []

replicas: 2
# More flags for `gpuyard run`, such as [--node-lost-timeout, 10m].
extraArgs: []
# Merged over the requests and limits in manifests/operator/deployment.yaml.
resources: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
# Merged over the pod's securityContext, for a cluster that demands IDs, such as {runAsUser: 1000}. Any will do.
podSecurityContext: {}

# The operator always runs in gpuyard-system. Set this to false if that namespace is made elsewhere.
createNamespace: true

ledger:
  # Of the volume that keeps history and GPU-hours. By default the cluster's default.
  storageClassName: ""
  # A Secret in gpuyard-system with a postgresql:// URL. If it exists, there is no volume.
  secretName: gpuyard-ledger
  secretKey: url

networkPolicy:
  enabled: true
  # More peers that may reach the operator's port, such as [{ipBlock: {cidr: 10.0.0.0/28}}].
  extraFrom: []

monitoring:
  # A ServiceMonitor and the alerts, which need the Prometheus Operator's CRDs. docs/monitoring.md says how to
  # let Prometheus in.
  prometheusOperator: false
  # On those two, for a Prometheus that selects by label.
  labels: {}
  # A Secret in gpuyard-system whose key `token` Prometheus sends in place of its ServiceAccount's.
  tokenSecret: ""
  # The dashboard, as a ConfigMap for Grafana's sidecar.
  grafana: false
