# In a namespace with the label gpuyard.io/require-queue=true, a pod gets GPUs only through the queue.
# See docs/workloads.md. Needs Kubernetes 1.30 or newer.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuyard-require-queue
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    # A write to a pod's status can change its labels and annotations too.
    - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [CREATE, UPDATE]}
  matchConditions:
  # Add the resourceName of any flavor that this expression doesn't cover.
  - name: asks-for-gpus
    expression: >-
      (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
        has(c.resources) && has(c.resources.limits) && c.resources.limits.exists(name,
          name.matches('^([^/]+/(v?gpu|(v?gpu[.]|mig-).+)|gpu[.]intel[.]com/(i915|xe))$')
          && string(c.resources.limits[name]) != '0'))
  variables:
  # For the new version, then for the old one if there is one.
  - name: versions
    expression: "oldObject == null ? [dyn(object)] : [dyn(object), dyn(oldObject)]"
  - name: gated
    expression: >-
      variables.versions.map(o, o.spec.?schedulingGates.orValue([]).exists(g, g.name == 'gpuyard.io/admission'))
  - name: marks
    expression: >-
      variables.versions.map(o, [
        string(o.metadata.?annotations[?'gpuyard.io/seat'].orValue('')),
        string(o.metadata.?annotations[?'gpuyard.io/queued-with-job'].orValue('')),
        string(o.metadata.?labels[?'gpuyard.io/virtual-cluster'].orValue(''))])
  # What ties a pod to its GpuJob or its Job. Without it the pod would be outside the queue, and never evicted.
  - name: ties
    expression: >-
      variables.versions.map(o,
        ['run', 'task', 'replica'].map(key, string(o.metadata.?labels[?('gpuyard.io/' + key)].orValue('')))
        + o.metadata.?ownerReferences.orValue([])
          .filter(owner, owner.?controller.orValue(false) && owner.kind in ['GpuJob', 'Job'])
          .map(owner, string(owner.apiVersion) + string(owner.kind) + string(owner.uid)))
  # Only the operator, and admins, may say what gpuyard has decided.
  - name: isGpuyard
    expression: >-
      authorizer.group('gpuyard.io').resource('gpujobs').subresource('status')
        .namespace(request.namespace).check('update').allowed()
  # A built-in controller may hold every right, but only copies what somebody wrote into a template.
  - name: madeByAController
    expression: >-
      object.metadata.?ownerReferences.orValue([]).exists(owner,
        owner.?controller.orValue(false) && !owner.apiVersion.startsWith('gpuyard.io/'))
  validations:
  - expression: >-
      oldObject != null || variables.gated[0] || !variables.madeByAController && variables.isGpuyard
    reason: Forbidden
    message: >-
      GPUs in this namespace go through the queue. Submit a GpuJob; or give a Job the label
      gpuyard.io/virtual-cluster and suspend: true; or give the pod that label and the scheduling gate
      gpuyard.io/admission
  - expression: >-
      oldObject == null || variables.gated[0]
      || !variables.gated[1] && (variables.marks[0] == variables.marks[1]
        || variables.marks[0][0] == '' && variables.marks[1][0] == '')
      || variables.isGpuyard
    reason: Forbidden
    message: >-
      only gpuyard lifts the gate gpuyard.io/admission, and an admitted pod stays in its queue;
      kubectl get gpujobs -o wide says why a pod waits
  - expression: oldObject == null || variables.ties[0] == variables.ties[1] || variables.isGpuyard
    reason: Forbidden
    message: a pod with GPUs keeps its owner and its gpuyard.io labels, so that it stays in the queue
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuyard-require-queue
spec:
  policyName: gpuyard-require-queue
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {gpuyard.io/require-queue: "true"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuyard-no-orphans
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [gpuyard.io], apiVersions: ["*"], resources: [gpujobs], operations: [DELETE]}
    - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [DELETE]}
    - apiGroups: [jobset.x-k8s.io, trainer.kubeflow.org, kubeflow.org, ray.io]
      apiVersions: ["*"]
      resources: [jobsets, trainjobs, pytorchjobs, mpijobs, rayjobs, rayclusters]
      operations: [DELETE]
  variables:
  - name: runs
    expression: >-
      request.resource.resource == 'gpujobs' ? has(oldObject.status) && has(oldObject.status.placement)
      : 'gpuyard.io/admitted' in oldObject.metadata.?annotations.orValue({})
        && (request.resource.resource != 'jobs' || oldObject.status.?active.orValue(0) > 0)
  # A Job that is deleted with no policy at all leaves its pods behind.
  - name: orphans
    expression: >-
      has(request.options.orphanDependents) ? request.options.orphanDependents
      : has(request.options.propagationPolicy) ? request.options.propagationPolicy == 'Orphan'
      : request.resource.resource == 'jobs' || 'orphan' in oldObject.metadata.?finalizers.orValue([])
  validations:
  - expression: >-
      !variables.runs || !variables.orphans || authorizer.group('gpuyard.io').resource('gpujobs')
        .subresource('status').namespace(request.namespace).check('update').allowed()
    reason: Forbidden
    message: >-
      its pods would keep their GPUs outside the queue; delete it with the propagation policy Background,
      as kubectl does by default
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuyard-no-orphans
spec:
  policyName: gpuyard-no-orphans
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {gpuyard.io/require-queue: "true"}
---
# Nor through DRA. A pod names only a claim, so it is the claim that is refused.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuyard-require-queue-claims
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [resource.k8s.io]
      apiVersions: ["*"]
      resources: [resourceclaims, resourceclaimtemplates]
      operations: [CREATE]
  matchConditions:
  # It makes the claim for a pod's extended resource, which the policy above has seen.
  - name: not-the-scheduler
    expression: request.userInfo.username != 'system:kube-scheduler'
  variables:
  - name: requests
    expression: >-
      (request.kind.kind == 'ResourceClaim' ? dyn(object).spec : dyn(object).spec.spec)
      .?devices.?requests.orValue([])
  # Add the deviceClassName of any flavor that this expression doesn't cover.
  - name: asksForGpus
    expression: >-
      variables.requests.exists(r, ([r.?exactly.orValue(r)] + r.?firstAvailable.orValue([])).exists(one,
        one.?deviceClassName.orValue('').matches('(^|[.-])(v?gpu|mig)([.-]|$)')))
  - name: madeByAController
    expression: >-
      dyn(object).metadata.?ownerReferences.orValue([]).exists(owner,
        owner.?controller.orValue(false) && !owner.apiVersion.startsWith('gpuyard.io/'))
  validations:
  - expression: >-
      !variables.asksForGpus || !variables.madeByAController
      && authorizer.group('gpuyard.io').resource('gpujobs').subresource('status')
        .namespace(request.namespace).check('update').allowed()
    reason: Forbidden
    message: GPUs in this namespace go through the queue. Submit a GpuJob, and gpuyard makes its claims
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuyard-require-queue-claims
spec:
  policyName: gpuyard-require-queue-claims
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {gpuyard.io/require-queue: "true"}
