# One server whose four A100s are cut into twelve slices, shared by person.
# Install gpuyard with its policies, then apply the whole directory: kubectl apply -f samples/lab
apiVersion: gpuyard.io/v1alpha1
kind: ResourceFlavor
metadata: {name: a100-slice}
spec:
  resourceName: nvidia.com/mig-2g.20gb
  devices: {assignment: Count, unitsPerCard: 3}
---
apiVersion: gpuyard.io/v1alpha1
kind: VirtualCluster
metadata: {name: lab}
spec:
  namespaces: [lab]
  quotas:
  - {flavor: a100-slice, gpus: 12}
  preemption: {withinTeam: Never}
  jobDefaults: {timeLimit: 48h}
  maxTimeLimit: 7d
  people:
    atLimit: Queue
    defaultGroup: student
    groups:
    - name: student
      priority: 10
      limits: {gpus: 2, cpu: 16, memory: 32G}
      podDefaults: {cpu: 4, memory: 8G}
      workspace: 100G
    - name: researcher
      members: [bob@example.edu]
      priority: 50
      limits: {gpus: 4, cpu: 32, memory: 64G}
      podDefaults: {cpu: 8, memory: 16G}
      workspace: 500G
    - name: admin
      members: [carol@example.edu]
      priority: 90
      limits: {cpu: 64, memory: 128G}
      podDefaults: {cpu: 8, memory: 16G}
      workspace: 2T
    overrides:
    - {user: dan@example.edu, priority: 100, limits: {gpus: 3}}
