# Members may open a terminal or a port only in their own pods. RBAC can't say that, as pods' names vary.
# Such a request shows only its pod's name, so the policy is tried against each pod of the namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: gpuyard-lab-own-pods}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: lab}}
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [pods/attach, pods/exec, pods/portforward]
      operations: [CONNECT]
  validations:
  - expression: >-
      params.metadata.name != request.name
      || params.metadata.?annotations[?'gpuyard.io/user'].orValue('') == request.userInfo.username
      || authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed()
    reason: Forbidden
    messageExpression: "'the pod ' + request.name + ' is not yours; you are ' + request.userInfo.username"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: gpuyard-lab-own-pods}
spec:
  policyName: gpuyard-lab-own-pods
  paramRef: {namespace: lab, selector: {}, parameterNotFoundAction: Deny}
  validationActions: [Deny]
