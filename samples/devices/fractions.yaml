# Two notebooks on one card, from the ResourceSlices of NVIDIA's DRA driver. See docs/fractions.md.
apiVersion: gpuyard.io/v1alpha1
kind: ResourceFlavor
metadata: {name: a100-shared}
spec:
  devices: {assignment: DRA, fractions: WithinTeam}
---
apiVersion: gpuyard.io/v1alpha1
kind: VirtualCluster
metadata: {name: notebooks}
spec:
  namespaces: [default]
  quotas: [{flavor: a100-shared, gpus: 1}]
---
apiVersion: gpuyard.io/v1alpha1
kind: GpuJob
metadata: {name: pair, namespace: default}
spec:
  virtualCluster: notebooks
  tasks:
    - name: half
      gpuFraction: 0.5
      template: &notebook
        spec:
          containers:
            - {name: main, image: quay.io/jupyter/base-notebook, resources: {limits: {nvidia.com/gpu: 1}}}
    - name: small
      gpuMemory: 10Gi
      template: *notebook
