apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuyard
  namespace: gpuyard-system
  labels:
    app.kubernetes.io/name: gpuyard
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuyard
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuyard
    spec:
      serviceAccountName: gpuyard
      # The Service would add GPUYARD_* variables, which is where settings are read from.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: gpuyard
      # No user or group is named, since OpenShift refuses all but those that it assigns. Elsewhere the
      # image's user applies. Any user can write to an emptyDir.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: operator
        image: gpuyard:0.1.0  # not published: docs/install.md says how to build it and set yours
        args: [run, --listen, "0.0.0.0:8080"]
        env:
        - name: GPUYARD_POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: GPUYARD_POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        # Without the Secret below, the leader runs a pod that keeps the ledger on a volume: see ledger.yaml.
        - name: GPUYARD_LEDGER_KEEPER
          value: "true"
        - name: GPUYARD_DATABASE_URL
          valueFrom:
            secretKeyRef: {name: gpuyard-ledger, key: url, optional: true}
        - name: XDG_STATE_HOME
          value: /var/lib/state
        ports:
        - {name: http, containerPort: 8080}
        startupProbe:
          httpGet: {path: /healthz, port: http}
          periodSeconds: 2
          failureThreshold: 90
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 5
          failureThreshold: 6
        # A standby is Ready too, or no rollout or drain could finish.
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests: {cpu: 500m, memory: 512Mi}
          limits: {memory: 2Gi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: state, mountPath: /var/lib/state}
        - {name: tmp, mountPath: /tmp}
        - {name: ledger-token, mountPath: /var/run/secrets/gpuyard.io/ledger, readOnly: true}
      volumes:
      - {name: state, emptyDir: {}}
      - {name: tmp, emptyDir: {}}
      - name: ledger-token
        projected:
          sources:
          - serviceAccountToken: {audience: gpuyard-ledger, path: token}
