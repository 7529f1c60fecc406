# Three instances in front of the Service "app", which share their counts through the Service "redis".
# Set the image, the two addresses and trusted_proxies. Then make the Secret, apply this, and send your Ingress to the Service "ratelimit":
#
#   kubectl create secret generic ratelimit --from-literal=REDIS_PASSWORD=... --from-literal=ADMIN_PASSWORD=...
apiVersion: v1
kind: ConfigMap
metadata:
  name: ratelimit
data:
  ratelimit.yaml: |
    listen: ":8080"
    upstream: http://app:80
    store: redis://redis:6379
    store_password: "${REDIS_PASSWORD}"
    trusted_proxies: [10.0.0.0/8] # the network of your ingress controller's pods
    admin: {listen: ":8081", password: "${ADMIN_PASSWORD}"}
    shutdown_delay: 10s # for the cluster to stop sending requests to a pod that is ending
    rules:
      site: {limits: 50/m}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ratelimit
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: ratelimit}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ratelimit}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8081"}
    spec:
      # shutdown_delay, 20 s for running requests, and 7 s to release permits and write usage back
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ratelimit
          image: ratelimit:0.4.0
          args: [serve, --config, /etc/ratelimit/ratelimit.yaml, --log, json]
          envFrom:
            - secretRef: {name: ratelimit}
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/ratelimit, readOnly: true}
      volumes:
        - {name: config, configMap: {name: ratelimit}}
---
apiVersion: v1
kind: Service
metadata:
  name: ratelimit
spec:
  selector: {app.kubernetes.io/name: ratelimit}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ratelimit
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: ratelimit}
