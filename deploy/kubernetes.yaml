# Needs Kubernetes 1.29, a volume claim `models` with model.gguf, and a secret `thinkcap` with api-key.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: thinkcap
spec:
  replicas: 1
  # The state's volume can be mounted on only one node at a time.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: thinkcap}
  template:
    metadata:
      labels: {app: thinkcap}
    spec:
      # A service called thinkcap would otherwise set THINKCAP_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # As an init container that keeps running, the engine is stopped only after the proxy.
      initContainers:
        - name: llama-server
          image: ghcr.io/ggml-org/llama.cpp:server
          restartPolicy: Always
          args: [--model, /models/model.gguf, --host, 127.0.0.1, --port, "8080"]
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
      containers:
        - name: thinkcap
          image: thinkcap:0.3.0
          env:
            - {name: THINKCAP_UPSTREAM, value: "http://127.0.0.1:8080"}
            - {name: THINKCAP_BUDGET, value: "2048"}
            - name: THINKCAP_API_KEY
              valueFrom:
                secretKeyRef: {name: thinkcap, key: api-key}
          ports:
            - {name: http, containerPort: 8090}
          volumeMounts:
            - {name: state, mountPath: /state}
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models, readOnly: true}
        - name: state
          persistentVolumeClaim: {claimName: thinkcap-state}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: thinkcap-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: thinkcap
spec:
  selector: {app: thinkcap}
  ports:
    - {name: http, port: 8090, targetPort: http}
