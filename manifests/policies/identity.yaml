# Work may be submitted only under the submitter's own name, unless they have the verb submit-as on
# gpujobs. See docs/people.md. Needs Kubernetes 1.30 or newer.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuyard-identity
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [gpuyard.io], apiVersions: ["*"], resources: [gpujobs], operations: [CREATE, UPDATE]}
    # A write to the status of a Job or a pod can change its labels and annotations too.
    - {apiGroups: [batch], apiVersions: ["*"], resources: [jobs, jobs/status], operations: [CREATE, UPDATE]}
    - {apiGroups: [""], apiVersions: ["*"], resources: [pods, pods/status], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: joins-the-queue
    expression: >-
      request.kind.kind == 'GpuJob'
      || 'gpuyard.io/virtual-cluster' in object.metadata.?labels.orValue({})
      || request.kind.kind == 'Job'
      && 'gpuyard.io/virtual-cluster' in dyn(object).spec.template.?metadata.?labels.orValue({})
  variables:
  # For the new version, then for the old one if there is one: the users it names, and what they vouch for.
  - name: versions
    expression: "oldObject == null ? [dyn(object)] : [dyn(object), dyn(oldObject)]"
  - name: templates
    expression: >-
      variables.versions.map(o,
        request.kind.kind == 'GpuJob' ? o.spec.tasks.map(t, dyn(t.template))
        : request.kind.kind == 'Job' ? [o, dyn(o.spec.template)] : [o])
  - name: annotated
    expression: >-
      variables.templates.map(all, all
        .filter(t, has(t.metadata) && type(t.metadata) == map && has(t.metadata.annotations)
          && type(t.metadata.annotations) == map && 'gpuyard.io/user' in t.metadata.annotations)
        .map(t, string(t.metadata.annotations['gpuyard.io/user'])))
  - name: work
    expression: >-
      variables.versions.map(o,
        request.kind.kind == 'GpuJob' ? [dyn(o.spec.?virtualCluster.orValue('')), dyn(o.spec.tasks)]
        : (request.kind.kind == 'Job' ? [o, dyn(o.spec.template)] : [o])
          .map(t, dyn(t.?metadata.?labels[?'gpuyard.io/virtual-cluster'].orValue(false))))
  - name: unchanged
    expression: >-
      oldObject != null
      && variables.annotated[0] == variables.annotated[1] && variables.work[0] == variables.work[1]
  - name: others
    expression: >-
      (variables.annotated[0]
        + (request.kind.kind == 'GpuJob' ? [string(dyn(object).spec.?user.orValue(''))] : []))
      .filter(name, name != '' && name != request.userInfo.username)
  - name: controllers
    expression: >-
      dyn(object).metadata.?ownerReferences.orValue([]).filter(owner, owner.?controller.orValue(false))
  # The Job's template was checked when the Job was written.
  - name: podOfAJob
    expression: >-
      request.kind.kind == 'Pod' && request.operation == 'CREATE'
      && variables.controllers.exists(owner, owner.apiVersion == 'batch/v1' && owner.kind == 'Job')
      && request.userInfo.username
        in ['system:kube-controller-manager', 'system:serviceaccount:kube-system:job-controller']
  - name: maySubmitAs
    expression: >-
      variables.others.all(name, name == variables.others[0])
      && authorizer.group('gpuyard.io').resource('gpujobs').namespace(request.namespace)
        .name(variables.others[0]).check('submit-as').allowed()
  # A controller copies whatever anyone wrote into a template, so being allowed everything doesn't make it
  # trusted. Only a wildcard grants the made-up verb below.
  - name: copiedByAnAdministrator
    expression: >-
      request.operation == 'CREATE' && request.kind.kind != 'GpuJob'
      && variables.controllers.exists(owner, !owner.apiVersion.startsWith('gpuyard.io/'))
      && authorizer.group('gpuyard.io').resource('gpujobs').namespace(request.namespace)
        .check('anything-at-all').allowed()
  validations:
  - expression: >-
      size(variables.others) == 0 || variables.unchanged || variables.podOfAJob
      || variables.maySubmitAs && !variables.copiedByAnAdministrator
    reason: Forbidden
    messageExpression: >-
      (request.kind.kind == 'GpuJob' ? 'spec.user' : 'the annotation gpuyard.io/user')
      + ': this work is in the name of ' + variables.others[0] + ', but you are ' + request.userInfo.username
      + '; use your own name, or ask an admin for the verb submit-as on gpujobs.gpuyard.io'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuyard-identity
spec:
  policyName: gpuyard-identity
  validationActions: [Deny]
---
# The same for other controllers' kinds, such as JobSet, whichever the table of kinds has.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuyard-identity-of-kinds
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: gpuyard.io/virtual-cluster, operator: Exists}]
    resourceRules:
    - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE], scope: Namespaced}
    excludeResourceRules:
    - {apiGroups: ["", apps, batch, gpuyard.io], apiVersions: ["*"], resources: ["*"], operations: ["*"]}
  variables:
  # For the new version, then for the old one if there is one: its user and its team. KubeRay copies both from
  # a RayJob to its RayCluster, which does not queue by itself.
  - name: claims
    expression: >-
      (oldObject == null ? [dyn(object)] : [dyn(object), dyn(oldObject)]).map(o,
        o.metadata.?ownerReferences.orValue([]).exists(owner,
          owner.?controller.orValue(false) && owner.apiVersion == 'ray.io/v1' && owner.kind == 'RayJob')
        && request.kind.kind == 'RayCluster' || !('gpuyard.io/virtual-cluster' in o.metadata.?labels.orValue({}))
        ? ['', '']
        : [string(o.metadata.?annotations[?'gpuyard.io/user'].orValue('')),
           string(o.metadata.labels['gpuyard.io/virtual-cluster'])])
  - name: user
    expression: variables.claims[0][0]
  - name: copiedByAnAdministrator
    expression: >-
      request.operation == 'CREATE'
      && dyn(object).metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
      && authorizer.group('gpuyard.io').resource('gpujobs').namespace(request.namespace)
        .check('anything-at-all').allowed()
  validations:
  - expression: >-
      variables.user in ['', request.userInfo.username]
      || oldObject != null && variables.claims[0] == variables.claims[1]
      || authorizer.group('gpuyard.io').resource('gpujobs').namespace(request.namespace)
        .name(variables.user).check('submit-as').allowed() && !variables.copiedByAnAdministrator
    reason: Forbidden
    messageExpression: >-
      'the annotation gpuyard.io/user: this work is in the name of ' + variables.user + ', but you are '
      + request.userInfo.username
      + '; use your own name, or ask an admin for the verb submit-as on gpujobs.gpuyard.io'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuyard-identity-of-kinds
spec:
  policyName: gpuyard-identity-of-kinds
  validationActions: [Deny]
---
# Bind this to a GitOps controller or a notebook hub that you trust to name users.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuyard-submit-as
rules:
- {apiGroups: [gpuyard.io], resources: [gpujobs], verbs: [submit-as]}
