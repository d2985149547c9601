# A company of three departments on the sandbox's four 8-GPU nodes. Apply it in place of ../teams.yaml,
# look at `gpuyard status`, and then apply the files in jobs/ in order.
apiVersion: gpuyard.io/v1alpha1
kind: ResourceFlavor
metadata: {name: h100}
spec:
  nodeLabels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
  price: 2.5  # of one GPU-hour
---
apiVersion: gpuyard.io/v1alpha1
kind: VirtualCluster
metadata: {name: company}
spec:
  budget: {amount: 150000, period: Quarter}
---
apiVersion: gpuyard.io/v1alpha1
kind: VirtualCluster
metadata: {name: research}
spec:
  parent: company
  weight: 2  # twice as much of what is lent as each of the others
  quotas: [{flavor: h100, gpus: 4}]  # for its teams together, on top of their own
  budget: {amount: 30000}  # a month; after that they only borrow
---
apiVersion: gpuyard.io/v1alpha1
kind: VirtualCluster
metadata: {name: vision}
spec:
  parent: research
  namespaces: [default]
  quotas: [{flavor: h100, gpus: 8}]
---
apiVersion: gpuyard.io/v1alpha1
kind: VirtualCluster
metadata: {name: speech}
spec:
  parent: research
  namespaces: [default]
  quotas: [{flavor: h100, gpus: 4}]
  fairShare: {halfLife: 3d}
---
apiVersion: gpuyard.io/v1alpha1
kind: VirtualCluster
metadata: {name: product}
spec:
  parent: company
  limits: {pods: 200}
---
apiVersion: gpuyard.io/v1alpha1
kind: VirtualCluster
metadata: {name: search}
spec:
  parent: product
  namespaces: [default]
  quotas: [{flavor: h100, gpus: 8}]
---
apiVersion: gpuyard.io/v1alpha1
kind: VirtualCluster
metadata: {name: ranking}
spec:
  parent: product
  namespaces: [default]
  quotas: [{flavor: h100, gpus: 4}]
---
apiVersion: gpuyard.io/v1alpha1
kind: VirtualCluster
metadata: {name: platform}
spec:
  parent: company
  quotas: [{flavor: h100, borrowLimit: 8}]
  # Needs the operator's --prometheus-url.
  # idle: {after: 30m, action: Demote}
---
apiVersion: gpuyard.io/v1alpha1
kind: VirtualCluster
metadata: {name: notebooks}
spec:
  parent: platform
  namespaces: [default]
  quotas: [{flavor: h100, gpus: 4}]
  budget: {amount: 500, period: Week, whenSpent: Wait}
