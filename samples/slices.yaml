# Trains for as long as it takes, in slices of eight hours. At each limit it gets SIGTERM, saves, and is
# queued again. An eviction goes the same way. It needs a claim named checkpoints.
apiVersion: gpuyard.io/v1alpha1
kind: GpuJob
metadata: {name: marathon}
spec:
  virtualCluster: vision
  timeLimit: 8h
  onTimeLimit: Requeue
  tasks:
  - name: worker
    template:
      spec:
        terminationGracePeriodSeconds: 120
        volumes:
        - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
        containers:
        - name: main
          image: pytorch/pytorch
          resources: {limits: {nvidia.com/gpu: 1}}
          volumeMounts: [{name: checkpoints, mountPath: /checkpoints}]
          env: [{name: STEPS, value: "5000000000"}]
          command: [python, -u, -c]
          args:
          - |
            import os, signal, sys, threading, time

            stopping = threading.Event()
            signal.signal(signal.SIGTERM, lambda *_: stopping.set())
            import torch

            device = "cuda" if torch.cuda.is_available() else "cpu"
            model = torch.nn.Linear(8, 1).to(device)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
            path, step = f"/checkpoints/{os.environ['GPUYARD_JOB']}.pt", 0
            if os.path.exists(path):
                step, weights, moments = torch.load(path, map_location=device)
                model.load_state_dict(weights)
                optimizer.load_state_dict(moments)
            print(f"from step {step}, for {int(os.environ['GPUYARD_DEADLINE']) - time.time():.0f} s")

            def save():
                torch.save((step, model.state_dict(), optimizer.state_dict()), f"{path}.new")
                os.replace(f"{path}.new", path)  # a kill leaves the last whole checkpoint
                print(f"saved step {step}")

            while step < int(os.environ["STEPS"]) and not stopping.is_set():
                x = torch.randn(64, 8, device=device)
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True)).backward()
                optimizer.step()
                step += 1
                if step % 1_000_000 == 0:  # a node may die with no SIGTERM
                    save()
            save()
            sys.exit(143 if stopping.is_set() else 0)
