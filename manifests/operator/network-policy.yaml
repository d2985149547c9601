# The operator checks its callers itself. This spares it the connections of pods that have no business there.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpuyard
  namespace: gpuyard-system
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: gpuyard
  policyTypes: [Ingress]
  ingress:
  - ports:
    - {port: http, protocol: TCP}
    from:
    # The other replica.
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: gpuyard
    # Prometheus, or a proxy that asks for a login.
    - namespaceSelector:
        matchLabels:
          gpuyard.io/observer: "true"
