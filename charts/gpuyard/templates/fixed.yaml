{{- /* What no value changes. The folders in files/ are links to crds/ and manifests/. */}}
{{- $paths := list "operator/rights.yaml" "operator/user-roles.yaml" "operator/service.yaml" "operator/ledger.yaml" "operator/placeholders.yaml" }}
{{- if .Values.createNamespace }}
{{- $paths = append $paths "operator/namespace.yaml" }}
{{- end }}
{{- range (.Files.Get "files/policies/kustomization.yaml" | fromYaml).resources }}
{{- $paths = append $paths (print "policies/" .) }}
{{- end }}
{{- range $paths }}
---
{{ $.Files.Get (print "files/" .) | required (print "files/" . " is missing; check out with symbolic links") }}
{{- end }}
