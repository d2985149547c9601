# A student's job. It gets 4 CPUs, 8G of memory and her workspace without asking.
# She opens it with `gpuyard forward notebook`. It listens on its loopback, so no other pod can reach it.
apiVersion: gpuyard.io/v1alpha1
kind: GpuJob
metadata: {name: notebook, namespace: lab}
spec:
  user: alice@example.edu
  tasks:
  - name: main
    template:
      spec:
        containers:
        - name: main
          image: jupyter/minimal-notebook
          command: [python, -m, jupyterlab, --ip=127.0.0.1, --no-browser, --allow-root, /workspace]
          ports: [{containerPort: 8888}]
          resources: {limits: {nvidia.com/mig-2g.20gb: 1}}
