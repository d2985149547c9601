{{- if .Values.monitoring.prometheusOperator }}
---
# Unlike a PodMonitor, it can send Prometheus's own token. It too scrapes each replica.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gpuyard
  namespace: gpuyard-system
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuyard
  endpoints:
  - port: http
    {{- with .Values.monitoring.tokenSecret }}
    authorization:
      credentials: {name: {{ quote . }}, key: token}
    {{- else }}
    bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    {{- end }}
    # Users' queries may name the job.
    relabelings:
    - {action: replace, targetLabel: job, replacement: gpuyard-system/gpuyard}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpuyard
  namespace: gpuyard-system
  labels: {{ toJson .Values.monitoring.labels }}
spec: {{ .Files.Get "files/monitoring/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.grafana }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuyard-grafana
  namespace: gpuyard-system
  labels:
    grafana_dashboard: "1"
data:
  gpuyard.json: {{ .Files.Get "files/monitoring/grafana.json" | toJson }}
{{- end }}
