# What the operator may do. The sandbox, and so every cluster test, runs it with exactly these rights.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuyard
  namespace: gpuyard-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuyard-operator
rules:
- apiGroups: [gpuyard.io]
  resources: [gpujobs, reservations, resourceflavors, virtualclusters]
  verbs: [get, list, watch]
- apiGroups: [gpuyard.io]
  resources: [gpujobs/status, reservations/status, resourceflavors/status, virtualclusters/status]
  verbs: [update]
# The GpuJobs that stand for adopted Jobs and pods, and for the indexes of arrays, in their users' names;
# and deletion after a TTL.
- apiGroups: [gpuyard.io]
  resources: [gpujobs]
  verbs: [create, update, patch, delete, submit-as]
# For blockOwnerDeletion on a job's pods, where the API server checks that.
- apiGroups: [gpuyard.io]
  resources: [gpujobs/finalizers]
  verbs: [update]
- apiGroups: [""]
  resources: [nodes, limitranges, resourcequotas]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
# An adopted pod is patched to pin and ungate it.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
# To end an adopted pod whose main containers have succeeded, while another runs on.
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [services]
  verbs: [get, create, delete]
# Where a pod's volumes are, and what admission gives it.
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csidrivers, csistoragecapacities]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [list, watch]
- apiGroups: [node.k8s.io]
  resources: [runtimeclasses]
  verbs: [list, watch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  verbs: [list, watch]
# A service's pods are evicted within their disruption budgets.
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
# Workspaces, which it can't delete.
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get, create]
# Only ever as a dry run, which tells whether one exists without the right to read it.
- apiGroups: [""]
  resources: [secrets, configmaps]
  verbs: [create]
# A pod's Events say why it doesn't start.
- apiGroups: [""]
  resources: [events]
  verbs: [create, list]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, patch]
# To clear startTime, without which a Job's template can't be given the gate.
- apiGroups: [batch]
  resources: [jobs/status]
  verbs: [patch]
# Other controllers' kinds, which it suspends and resumes, and whether the cluster has them.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list, watch]
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch, patch]}
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch, patch]}
- {apiGroups: [kubeflow.org], resources: [pytorchjobs, mpijobs], verbs: [get, list, watch, patch]}
- {apiGroups: [ray.io], resources: [rayjobs, rayclusters], verbs: [get, list, watch, patch]}
- apiGroups: [leaderworkerset.x-k8s.io]
  resources: [leaderworkersets]
  verbs: [list, watch]
# To ask an autoscaler for nodes.
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests]
  verbs: [list, watch, create, delete]
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [create]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceslices, resourceclaimtemplates]
  verbs: [list, watch]
# A claim is handed from the job to its pod, and changing an owner takes the right to delete.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get, list, watch, create, patch, delete]
# To tell who asks at its port, and whether they may.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
# To tell whether user names are verified.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuyard-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuyard-operator}
subjects:
- {kind: ServiceAccount, name: gpuyard, namespace: gpuyard-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuyard-leader
  namespace: gpuyard-system
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [gpuyard]
  verbs: [get, update]
# The kinds that an admin has added.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [gpuyard-kinds]
  verbs: [list, watch]
# A standby asks the leader as an observer would, with a token that is good for nothing else.
- apiGroups: [""]
  resources: [serviceaccounts/token]
  resourceNames: [gpuyard]
  verbs: [create]
- apiGroups: [""]
  resources: [pods/proxy]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuyard-leader
  namespace: gpuyard-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuyard-leader}
subjects:
- {kind: ServiceAccount, name: gpuyard, namespace: gpuyard-system}
