# The kinds that join the queue without any setup. docs/kinds.md explains the fields.
- kind: JobSet
  apiVersion: jobset.x-k8s.io/v1alpha2
  plural: jobsets
  suspend: spec.suspend
  succeeded: condition('Completed')
  failed: condition('Failed')
  podSets:
  - each: spec.replicatedJobs
    name: item('name', '')
    template: template.spec.template
    copies: item('replicas', 1)
    finishedCopies: >-
      (field('status.replicatedJobsStatus', []).filter(s, s.name == item('name', '')).map(s, s.succeeded)
      + [0])[0]
    pods: item('template.spec.parallelism', 1)
    completions: item('template.spec.completions', item('template.spec.parallelism', 1))
    follows: size(item('dependsOn', [])) > 0
    labels: >-
      {'jobset.sigs.k8s.io/jobset-name': field('metadata.name', ''),
       'jobset.sigs.k8s.io/replicatedjob-name': item('name', ''),
       'jobset.sigs.k8s.io/job-key': field('metadata.uid', '')}
    exclusive:
      topologyKey: >-
        item(['template', 'metadata', 'annotations', 'alpha.jobset.sigs.k8s.io/exclusive-topology'],
          field(['metadata', 'annotations', 'alpha.jobset.sigs.k8s.io/exclusive-topology'], ''))
      keyLabel: jobset.sigs.k8s.io/job-key
      copyLabel: jobset.sigs.k8s.io/job-index

- kind: TrainJob
  apiVersion: trainer.kubeflow.org/v1alpha1
  plural: trainjobs
  suspend: spec.suspend
  succeeded: condition('Complete')
  failed: condition('Failed')
  podsOf: JobSet

- kind: PyTorchJob
  apiVersion: kubeflow.org/v1
  plural: pytorchjobs
  suspend: spec.runPolicy.suspend
  succeeded: condition('Succeeded')
  failed: condition('Failed')
  podSets:
  - each: spec.pytorchReplicaSpecs
    name: key()
    template: template
    pods: item('replicas', 1)
    labels: &kubeflow >-
      {'training.kubeflow.org/job-name': field('metadata.name', '')}

- kind: MPIJob
  apiVersion: kubeflow.org/v2beta1
  plural: mpijobs
  suspend: spec.runPolicy.suspend
  succeeded: condition('Succeeded')
  failed: condition('Failed')
  podSets:
  - each: spec.mpiReplicaSpecs
    name: key()
    template: template
    pods: "item('replicas', key() == 'Launcher' ? 1 : 0)"
    labels: *kubeflow

- kind: RayCluster
  apiVersion: ray.io/v1
  plural: rayclusters
  suspend: spec.suspend
  refuse:
  - when: field('spec.enableInTreeAutoscaling', false)
    because: &autoscaled >-
      its size is fixed when it is admitted; turn enableInTreeAutoscaling off, or queue its pods one by one
  podSets:
  - name: "'head'"
    template: spec.headGroupSpec.template
    labels: &ray >-
      {'ray.io/cluster': field('metadata.name', ''), 'ray.io/group': item('groupName', 'headgroup')}
  - each: spec.workerGroupSpecs
    labels: *ray
    <<: &workers
      name: item('groupName', '')
      template: template
      resizable: true
      pods: >-
        item('suspend', false) ? 0 : item('numOfHosts', 1) * (
          item('replicas', 0) < item('minReplicas', 0) ? item('minReplicas', 0)
          : item('replicas', 0) > item('maxReplicas', 2147483647) ? item('maxReplicas', 0)
          : item('replicas', 0))

- kind: RayJob
  apiVersion: ray.io/v1
  plural: rayjobs
  suspend: spec.suspend
  succeeded: >-
    field('status.jobDeploymentStatus', '') == 'Complete' && field('status.jobStatus', '') == 'SUCCEEDED'
  failed: field('status.jobDeploymentStatus', '') in ['Complete', 'Failed', 'ValidationFailed']
  refuse:
  - when: size(field('spec.clusterSelector', {})) > 0
    because: it has a clusterSelector, and so no pods of its own; queue that RayCluster instead
  - when: "!field('spec.shutdownAfterJobFinishes', false)"
    because: KubeRay suspends it only with spec.shutdownAfterJobFinishes set to true
  - when: field('spec.rayClusterSpec.enableInTreeAutoscaling', false)
    because: *autoscaled
  podSets:
  - name: "'head'"
    template: spec.rayClusterSpec.headGroupSpec.template
  - each: spec.rayClusterSpec.workerGroupSpecs
    <<: *workers
  - name: "'submitter'"
    template: spec.submitterPodTemplate
    pods: "field('spec.submissionMode', 'K8sJobMode') == 'K8sJobMode' ? 1 : 0"
    # What KubeRay would make without one.
    defaultTemplate: >-
      {'spec': {'restartPolicy': 'Never', 'containers': [{
        'name': 'ray-job-submitter',
        'image': field('spec.rayClusterSpec.headGroupSpec.template.spec.containers.0.image', ''),
        'resources': {'requests': {'cpu': '500m', 'memory': '200Mi'}, 'limits': {'cpu': '1', 'memory': '1Gi'}}
      }]}}

- kind: LeaderWorkerSet
  apiVersion: leaderworkerset.x-k8s.io/v1
  plural: leaderworkersets
  groups:
    nameLabel: leaderworkerset.sigs.k8s.io/name
    groupLabel: leaderworkerset.sigs.k8s.io/group-index
    memberLabel: leaderworkerset.sigs.k8s.io/worker-index
    sizeAnnotation: leaderworkerset.sigs.k8s.io/size
    workerTemplate: spec.leaderWorkerTemplate.workerTemplate
    leaderFirst: field('spec.startupPolicy', '') == 'LeaderReady'
    exclusive:
      topologyKey: field(['metadata', 'annotations', 'leaderworkerset.sigs.k8s.io/exclusive-topology'], '')
      keyLabel: leaderworkerset.sigs.k8s.io/group-key
