# Twice vision's own quota, but within its department's. Research takes its idle 16 GPUs back from product.
apiVersion: gpuyard.io/v1alpha1
kind: GpuJob
metadata: {name: pretrain}
spec:
  virtualCluster: vision
  tasks:
  - name: worker
    replicas: 2
    template:
      spec:
        containers:
        - name: main
          image: busybox
          command: [sleep, infinity]
          resources: {limits: {nvidia.com/gpu: 8}}
