# Lets Kubeflow's TFJob queue too: a row of the table, and the operator's rights to it. See docs/kinds.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuyard-kinds
  namespace: gpuyard-system
data:
  tfjob: |
    kind: TFJob
    apiVersion: kubeflow.org/v1
    plural: tfjobs
    suspend: spec.runPolicy.suspend
    succeeded: condition('Succeeded')
    failed: condition('Failed')
    podSets:
    - each: spec.tfReplicaSpecs
      name: key()
      template: template
      pods: item('replicas', 1)
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuyard-added-kinds
rules:
- {apiGroups: [kubeflow.org], resources: [tfjobs], verbs: [get, list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuyard-added-kinds
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuyard-added-kinds}
subjects:
- {kind: ServiceAccount, name: gpuyard, namespace: gpuyard-system}
