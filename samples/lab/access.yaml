# The lab's namespace. Members of the group `lab` submit jobs there, but can't create pods of their own.
apiVersion: v1
kind: Namespace
metadata:
  name: lab
  labels:
    # Without it, a job could be privileged, and take every GPU of the server.
    pod-security.kubernetes.io/enforce: baseline
    gpuyard.io/require-queue: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: member, namespace: lab}
rules:
- {apiGroups: [gpuyard.io], resources: [gpujobs], verbs: [create, get, list, watch, patch, update, delete, run]}
- {apiGroups: [""], resources: [pods, pods/log, events], verbs: [get, list, watch]}
# For shell, exec and forward. own-pods.yaml keeps each member to their own.
- {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: members, namespace: lab}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: member}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: lab}
---
# The commands read flavors, teams and nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpuyard-lab-members}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuyard-cluster-view}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: lab}
