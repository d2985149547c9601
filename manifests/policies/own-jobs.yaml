# Deleting or suspending a GpuJob deletes its pods. So whoever may not delete pods may change or delete only
# their own jobs, and those of people for whom they may submit. See docs/security.md.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuyard-own-jobs
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    # Deleting a collection is a DELETE of each of its jobs.
    - {apiGroups: [gpuyard.io], apiVersions: ["*"], resources: [gpujobs], operations: [UPDATE, DELETE]}
  variables:
  - name: owner
    expression: oldObject.spec.?user.orValue('')
  # So may the operator, the garbage collector and the namespace controller.
  - name: mayDeletePods
    expression: authorizer.group('').resource('pods').namespace(request.namespace).check('delete').allowed()
  - name: maySubmitAs
    expression: >-
      authorizer.group('gpuyard.io').resource('gpujobs').namespace(request.namespace)
        .name(variables.owner).check('submit-as').allowed()
  validations:
  - expression: variables.owner == request.userInfo.username || variables.mayDeletePods || variables.maySubmitAs
    reason: Forbidden
    messageExpression: >-
      'the job ' + oldObject.metadata.name
      + (variables.owner == '' ? ' names no user' : ' belongs to ' + variables.owner)
      + ', but you are ' + request.userInfo.username
      + '; without the right to delete pods in ' + request.namespace
      + ', you may change or delete only your own jobs'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuyard-own-jobs
spec:
  policyName: gpuyard-own-jobs
  validationActions: [Deny]
