# Whoever may not create pods gets no pod that outlives its job, or that has more than the queue counted.
# What a pod may do on its node is left to Pod Security. See docs/security.md.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuyard-run-only
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [gpuyard.io], apiVersions: ["*"], resources: [gpujobs], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
  - name: may-not-create-pods
    expression: "!authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed()"
  # Without the verb run, gpuyard-pod-rights refuses the job, and has the better advice.
  - name: could-be-accepted
    expression: >-
      request.operation != 'CREATE'
      || authorizer.group('gpuyard.io').resource('gpujobs').namespace(request.namespace).check('run').allowed()
  variables:
  # A template has no schema, so any part may be null or of a wrong type. Such a list is skipped here: it is
  # empty, or no pod can be made from it.
  - name: templates
    expression: >-
      request.operation == 'DELETE'
      || request.operation == 'UPDATE' && dyn(object).spec.tasks == dyn(oldObject).spec.tasks
      ? [] : dyn(object).spec.tasks.map(t, dyn(t.template))
  - name: volumeLists
    expression: variables.templates.map(t, t.?spec.?volumes.orValue(null)).filter(all, type(all) == list)
  # By task, kind of container and container: its env and envFrom.
  - name: variablesOfContainers
    expression: >-
      variables.templates.map(t, [t.?spec.?containers.orValue(null), t.?spec.?initContainers.orValue(null)]
        .filter(all, type(all) == list).map(all, all.map(c, [c.?env.orValue(null), c.?envFrom.orValue(null)]
          .filter(env, type(env) == list))))
  # Kubernetes 1.30 can't flatten lists, so names are gathered by joining and splitting them.
  - name: secrets
    expression: >-
      (variables.volumeLists.map(all, all.map(v,
          ([v.?secret.?secretName.orValue(null)]
            + (type(v.?projected.?sources.orValue(null)) == list
              ? v.projected.sources.map(s, s.?secret.?name.orValue(null)) : []))
          .filter(name, type(name) == string).join(' ')).join(' '))
        + variables.variablesOfContainers.map(t, t.map(all, all.map(c, c.map(env,
          env.map(e, e.?valueFrom.?secretKeyRef.?name.orValue(e.?secretRef.?name.orValue(null)))
          .filter(name, type(name) == string).join(' ')).join(' ')).join(' ')).join(' ')))
      .join(' ').split(' ').filter(name, name != '')
  - name: accounts
    expression: >-
      (variables.templates.map(t, t.?spec.?serviceAccountName.orValue(null))
        + variables.templates.map(t, t.?spec.?serviceAccount.orValue(null)))
      .filter(name, type(name) == string && !(name in ['', 'default']))
  - name: priorityClasses
    expression: >-
      variables.templates.map(t, t.?spec.?priorityClassName.orValue(null))
      .filter(name, type(name) == string && name != '')
  - name: finalizers
    expression: >-
      request.operation == 'DELETE' ? [] : object.metadata.?finalizers.orValue([])
        .filter(name, oldObject == null || !(name in oldObject.metadata.?finalizers.orValue([])))
  validations:
  - expression: >-
      request.operation != 'CREATE' || dyn(object).spec.?user.orValue('') != ''
      || authorizer.group('gpuyard.io').resource('gpujobs').namespace(request.namespace).check('submit-as').allowed()
    reason: Forbidden
    messageExpression: >-
      'spec.user: set it to ' + request.userInfo.username + ', or you could not change or delete this job'
  - expression: request.operation != 'CREATE' || !has(dyn(object).spec.adopted)
    reason: Forbidden
    message: "spec.adopted: only the operator sets it; leave it out"
  # The garbage collector creates no pods either, but may delete them.
  - expression: >-
      request.operation != 'DELETE'
      || dyn(request.options).?propagationPolicy.orValue('') != 'Orphan'
      && dyn(request.options).?orphanDependents.orValue(false) != true
      || authorizer.group('').resource('pods').namespace(request.namespace).check('delete').allowed()
    reason: Forbidden
    message: its pods would run on outside the queue; delete it without --cascade=orphan
  # The finalizer `orphan` would do the same.
  - expression: >-
      size(variables.finalizers) == 0
      && variables.templates.map(t, t.?metadata.?finalizers.orValue(null)).all(all, type(all) != list || size(all) == 0)
    reason: Forbidden
    message: "metadata.finalizers: they would keep the job or its pods from going; leave them out"
  - expression: >-
      variables.templates.map(t, t.?spec.?terminationGracePeriodSeconds.orValue(null))
      .all(seconds, type(seconds) != int && type(seconds) != double || seconds <= 600)
    reason: Forbidden
    message: "terminationGracePeriodSeconds: at most 600, since a pod keeps its GPUs that long after its time limit"
  # A container runtime may take devices from a CDI annotation.
  - expression: >-
      variables.templates.all(t, [t.?metadata.?labels.orValue(null), t.?metadata.?annotations.orValue(null)]
        .all(all, type(all) != map || all.all(key,
          key == 'gpuyard.io/user' || !key.startsWith('gpuyard.io/') && !key.contains('cdi.k8s.io/'))))
    reason: Forbidden
    message: "template.metadata: the labels and annotations of gpuyard.io and cdi.k8s.io are not yours to set"
  # The kubelet lets a container's own variable replace that of the device plugin.
  - expression: >-
      variables.variablesOfContainers.all(t, t.all(all, all.all(c, c.all(env, env.all(e,
        e.?name.orValue('') != 'NVIDIA_VISIBLE_DEVICES' || e.?value.orValue('') in ['void', 'none'])))))
    reason: Forbidden
    message: "env: NVIDIA_VISIBLE_DEVICES could name other people's GPUs; leave it out, and ask for GPUs as a limit"
  # The other kinds make a claim, which can copy another's workspace, or reach the storage behind the claims.
  - expression: >-
      variables.volumeLists.all(all, all.all(v, type(v) != map || v.all(kind, v[kind] == null || kind in
        ['name', 'configMap', 'downwardAPI', 'emptyDir', 'image', 'persistentVolumeClaim', 'projected', 'secret'])))
    reason: Forbidden
    message: >-
      volumes: only configMap, downwardAPI, emptyDir, image, persistentVolumeClaim, projected and secret are
      allowed; ask an admin for a PersistentVolumeClaim
  # One pod that tolerates no neighbour would have all the GPUs of its node.
  - expression: >-
      variables.templates
      .map(t, t.?spec.?affinity.?podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.orValue(null))
      .all(terms, type(terms) != list || terms.all(term,
        term.?labelSelector.?matchLabels[?'gpuyard.io/job'].orValue('') == object.metadata.name
        || type(term.?matchLabelKeys.orValue(null)) == list && 'gpuyard.io/job' in term.matchLabelKeys))
    reason: Forbidden
    message: >-
      podAntiAffinity: a required term would keep other people's pods away; add matchLabelKeys: [gpuyard.io/job]
  # An expression may ask the authorizer only twice, so several names of one kind need the verb on all.
  - expression: >-
      size(variables.accounts) == 0
      || authorizer.group('').resource('serviceaccounts').namespace(request.namespace)
        .name(variables.accounts.all(name, name == variables.accounts[0]) ? variables.accounts[0] : '')
        .check('use').allowed()
    reason: Forbidden
    messageExpression: >-
      'serviceAccountName: ask an admin for the verb use on the ServiceAccount ' + string(variables.accounts[0])
      + ', or on all if the job has several'
  - expression: >-
      size(variables.secrets) == 0
      || authorizer.group('').resource('secrets').namespace(request.namespace)
        .name(variables.secrets.all(name, name == variables.secrets[0]) ? variables.secrets[0] : '')
        .check('use').allowed()
    reason: Forbidden
    messageExpression: >-
      'spec.tasks: ask an admin for the verb use on the Secret ' + variables.secrets[0]
      + ', or on all if the job has several'
  - expression: >-
      size(variables.priorityClasses) == 0
      || authorizer.group('scheduling.k8s.io').resource('priorityclasses').namespace(request.namespace)
        .name(variables.priorityClasses.all(name, name == variables.priorityClasses[0])
          ? variables.priorityClasses[0] : '')
        .check('use').allowed()
    reason: Forbidden
    messageExpression: >-
      'priorityClassName: set spec.priority instead, or ask an admin for the verb use on the PriorityClass '
      + string(variables.priorityClasses[0])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuyard-run-only
spec:
  policyName: gpuyard-run-only
  validationActions: [Deny]
