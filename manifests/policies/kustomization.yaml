apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- identity.yaml
- own-jobs.yaml
- pod-rights.yaml
- require-queue.yaml
- run-only.yaml
