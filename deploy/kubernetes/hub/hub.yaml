apiVersion: v1
kind: Namespace
metadata:
  name: tieline
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tieline
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: tieline }
  template:
    metadata:
      labels: { app.kubernetes.io/name: tieline }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: tieline }
      containers:
        - name: hub
          image: tieline
          args: [serve, --stateless, --host, 0.0.0.0, --drain, "5", --peer-address, "$(POD_IP):8791"]
          envFrom:
            - secretRef: { name: tieline }
          env:
            - { name: TIELINE_HOME, value: /tmp }
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
          ports:
            - { name: http, containerPort: 8790 }
            - { name: peers, containerPort: 8791 }
          startupProbe:
            httpGet: { path: /v1/health, port: http }
            periodSeconds: 2
            # It answers once the migrations have run.
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /v1/health, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /v1/ready, port: http }
            periodSeconds: 2
            timeoutSeconds: 3
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: config, mountPath: /tmp/config.toml, subPath: config.toml }
      volumes:
        - { name: tmp, emptyDir: {} }
        - name: config
          configMap: { name: tieline }
---
apiVersion: v1
kind: Service
metadata:
  name: tieline
spec:
  selector: { app.kubernetes.io/name: tieline }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tieline
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: tieline }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tieline
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: tieline }
  ingress:
    - ports: [{ port: http }]
    - ports: [{ port: peers }]
      from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: tieline }
