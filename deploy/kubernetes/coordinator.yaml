apiVersion: v1
kind: Service
metadata:
  name: latentd
spec:
  selector: {app.kubernetes.io/name: latentd, app.kubernetes.io/component: coordinator}
  ports:
    - {name: latent, port: 7447}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: latentd
spec:
  replicas: 1 # a second would have a queue and keys of its own
  serviceName: latentd
  selector:
    matchLabels: {app.kubernetes.io/name: latentd, app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: latentd, app.kubernetes.io/component: coordinator}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7447
        runAsGroup: 7447
        fsGroup: 7447
        fsGroupChangePolicy: OnRootMismatch # or every start would open the keys to the group
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: latentd
          image: latentd
          # Nodes could not reach a worker here through the Service's one port.
          command: [latentd, --listen, "7447", --roles, none]
          ports:
            - {name: latent, containerPort: 7447}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          startupProbe:
            exec: {command: [latent, nodes]}
            timeoutSeconds: 10
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            exec: {command: [latent, nodes]}
            timeoutSeconds: 10
            periodSeconds: 20
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
