# Nobody else is running, so a team of the product department grows to all 32 GPUs.
apiVersion: gpuyard.io/v1alpha1
kind: GpuJob
metadata: {name: reindex}
spec:
  virtualCluster: search
  tasks:
  - name: worker
    replicas: 8
    minReplicas: 1
    template:
      spec:
        containers:
        - name: main
          image: busybox
          command: [sleep, infinity]
          resources: {limits: {nvidia.com/gpu: 4}}
