apiVersion: v1
kind: Namespace
metadata:
  name: tieline-host
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: host
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: computers
rules:
  - { apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete] }
  - { apiGroups: [""], resources: [secrets, persistentvolumeclaims], verbs: [create, delete] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, create, delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: computers
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: computers }
subjects:
  - { kind: ServiceAccount, name: host }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: host
spec:
  serviceName: host
  selector:
    matchLabels: { app.kubernetes.io/name: tieline-host }
  template:
    metadata:
      labels: { app.kubernetes.io/name: tieline-host }
    spec:
      serviceAccountName: host
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: host
          # One of your own, from the hub's, with the coding agent in it.
          image: tieline
          args: [agent, run]
          env:
            - { name: TIELINE_TOKEN_FILE, value: /etc/tieline/token }
            - name: TIELINE_URL
              valueFrom:
                secretKeyRef: { name: tieline-host, key: TIELINE_URL }
            - name: TIELINE_POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: home, mountPath: /home/tieline }
            - { name: token, mountPath: /etc/tieline, readOnly: true }
      volumes:
        - name: token
          secret: { secretName: tieline-host }
  volumeClaimTemplates:
    - metadata:
        name: home
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
