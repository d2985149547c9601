# What the ledger's keeper needs. The leader makes its claim and its StatefulSet, both named gpuyard-ledger,
# unless there is a database. See docs/ledger.md.
apiVersion: v1
kind: Service
metadata:
  name: gpuyard-ledger
  namespace: gpuyard-system
  labels:
    app.kubernetes.io/name: gpuyard-ledger
spec:
  selector:
    app.kubernetes.io/name: gpuyard-ledger
  ports:
  - {name: http, port: 8080, targetPort: http}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuyard-ledger
  namespace: gpuyard-system
---
# All that the keeper may do: ask who a caller is, and whether that is the operator.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuyard-ledger-keeper
rules:
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuyard-ledger-keeper
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuyard-ledger-keeper}
subjects:
- {kind: ServiceAccount, name: gpuyard-ledger, namespace: gpuyard-system}
---
# What the operator may do for its ledger. It can't delete the claim.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuyard-ledger
  namespace: gpuyard-system
rules:
# No such kind exists. The keeper answers whoever has this right.
- apiGroups: [gpuyard.io]
  resources: [ledgers]
  verbs: [update]
- apiGroups: [apps]
  resources: [statefulsets]
  resourceNames: [gpuyard-ledger]
  verbs: [create, patch, delete]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  resourceNames: [gpuyard-ledger]
  verbs: [patch]
# What a leader could not write before it stopped.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [gpuyard-ledger-backlog]
  verbs: [get, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuyard-ledger
  namespace: gpuyard-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuyard-ledger}
subjects:
- {kind: ServiceAccount, name: gpuyard, namespace: gpuyard-system}
