# All of gpuyard: kubectl apply -k manifests/
# Don't `kubectl delete -k` this folder: without the CRDs, running jobs lose their pods. See docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../crds
- operator/namespace.yaml
- operator
patches:
- target: {kind: CustomResourceDefinition}
  patch: |
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata:
      name: any
      annotations:
        argocd.argoproj.io/sync-options: Delete=false,Prune=false
        helm.sh/resource-policy: keep
        kustomize.toolkit.fluxcd.io/prune: disabled
