# Roles for people; see docs/security.md. None writes a status, which is where the operator keeps placements.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuyard-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [gpuyard.io]
  resources: [gpujobs, reservations, resourceflavors, virtualclusters]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuyard-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- apiGroups: [gpuyard.io]
  resources: [gpujobs]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# The cluster-wide objects, which a RoleBinding in a namespace can't grant.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuyard-cluster-view
rules:
- apiGroups: [gpuyard.io]
  resources: [reservations, resourceflavors, virtualclusters]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
---
# Who decides the teams' shares. Not aggregated, so that a team's own admin can't raise its quota.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuyard-cluster-admin
rules:
- apiGroups: [gpuyard.io]
  resources: [reservations, resourceflavors, virtualclusters]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# For Prometheus: the operator's /metrics, and none of its other routes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuyard-metrics
rules:
- nonResourceURLs: [/metrics]
  verbs: [get]
---
# Reaches the operator's port, for `gpuyard history`, `gpuyard report` and the dashboard: all teams' work.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuyard-observer
  namespace: gpuyard-system
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [gpuyard]
  verbs: [get]
# What the operator demands of a token that is sent to its port.
- apiGroups: [""]
  resources: [pods/proxy]
  verbs: [get]
# For the commands, and for `kubectl port-forward service/gpuyard`.
- apiGroups: [""]
  resources: [pods, services]
  verbs: [get, list]
- apiGroups: [""]
  resources: [pods/portforward]
  verbs: [get, create]
