# Everything but the CRDs and the namespace. Deleting this leaves running work and the ledger's volume alone.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rights.yaml
- user-roles.yaml
- placeholders.yaml
- deployment.yaml
- service.yaml
- ledger.yaml
- network-policy.yaml
- ../policies
