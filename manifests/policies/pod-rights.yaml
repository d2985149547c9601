# The operator creates a GpuJob's pods and Service with its own rights. So whoever says what they are must
# be allowed to create them too, or have the verb run on gpujobs. See docs/security.md.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuyard-pod-rights
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [gpuyard.io], apiVersions: ["*"], resources: [gpujobs], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: defines-pods
    expression: oldObject == null || dyn(object).spec.tasks != dyn(oldObject).spec.tasks
  variables:
  - name: mayRun
    expression: >-
      authorizer.group('gpuyard.io').resource('gpujobs').namespace(request.namespace).check('run').allowed()
  validations:
  - expression: >-
      variables.mayRun
      || authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed()
    reason: Forbidden
    messageExpression: >-
      'spec.tasks: a GpuJob creates pods, and ' + request.userInfo.username
      + ' may not create pods in the namespace ' + request.namespace
      + '; ask an admin for the verb run on gpujobs.gpuyard.io there'
  - expression: >-
      variables.mayRun || size(object.spec.tasks) == 1 && object.spec.tasks[0].replicas == 1
      || authorizer.group('').resource('services').namespace(request.namespace).check('create').allowed()
    reason: Forbidden
    messageExpression: >-
      'spec.tasks: a GpuJob of several pods creates a Service, and ' + request.userInfo.username
      + ' may not create services in the namespace ' + request.namespace
      + '; ask an admin for the verb run on gpujobs.gpuyard.io there'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuyard-pod-rights
spec:
  policyName: gpuyard-pod-rights
  validationActions: [Deny]
