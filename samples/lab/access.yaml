# The lab's namespace. Members of the group `lab` submit jobs there, but can't create pods of their own.
apiVersion: v1
kind: Namespace
metadata: {name: lab}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: member, namespace: lab}
rules:
- {apiGroups: [gpuyard.io], resources: [gpujobs], verbs: [create, get, list, watch, patch, update, delete, run]}
- {apiGroups: [""], resources: [pods, pods/log, events], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: members, namespace: lab}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: member}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: lab}
