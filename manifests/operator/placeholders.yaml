# Of the pods that ask a node autoscaler for nodes. They displace nobody, and anything may displace them.
# The Cluster Autoscaler adds no node for a priority below -10.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpuyard-placeholder
value: -9
preemptionPolicy: Never
description: For gpuyard's placeholder pods.
