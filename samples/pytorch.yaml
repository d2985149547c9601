# Two nodes of 8 GPUs. torchrun finds its rank and its peers in the variables that gpuyard sets.
# docs/pytorch.md lists them, and says how a script survives an eviction.
# Put in your own image and script. In the sandbox no container runs, and the pods end after a minute.
apiVersion: gpuyard.io/v1alpha1
kind: GpuJob
metadata: {name: train}
spec:
  virtualCluster: vision
  framework: PyTorch
  maxRetries: 2
  tasks:
  - name: worker
    replicas: 2
    template:
      metadata:
        annotations: {sandbox.gpuyard.io/duration: 60s}
      spec:
        containers:
        - name: main
          image: pytorch/pytorch
          command: [torchrun, train.py]
          resources: {limits: {nvidia.com/gpu: 8}}
