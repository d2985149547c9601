{{- $deployment := .Files.Get "files/operator/deployment.yaml" | fromYaml }}
{{- $pod := $deployment.spec.template.spec }}
{{- $container := first $pod.containers }}
{{- $_ := set $deployment.spec "replicas" .Values.replicas }}
{{- $_ := set $container "image" (print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion)) }}
{{- $_ := set $container "args" (concat $container.args (toStrings .Values.extraArgs)) }}
{{- $_ := mergeOverwrite $container.resources .Values.resources }}
{{- $_ := mergeOverwrite $pod.nodeSelector .Values.nodeSelector }}
{{- $_ := mergeOverwrite $pod.securityContext .Values.podSecurityContext }}
{{- range $field, $value := pick .Values "imagePullSecrets" "tolerations" "priorityClassName" }}
{{- if $value }}{{ $_ := set $pod $field $value }}{{ end }}
{{- end }}
{{- range $container.env }}
{{- if eq .name "GPUYARD_DATABASE_URL" }}
{{- $_ := mergeOverwrite .valueFrom.secretKeyRef (dict "name" $.Values.ledger.secretName "key" $.Values.ledger.secretKey) }}
{{- end }}
{{- end }}
{{- with .Values.ledger.storageClassName }}
{{- $_ := set $container "env" (append $container.env (dict "name" "GPUYARD_LEDGER_STORAGE_CLASS" "value" .)) }}
{{- end }}
{{ toYaml $deployment }}
