# One extraction on a cluster that the dask-kubernetes operator creates and then deletes.
# Set the image and the three s3:// addresses, and create the Secret. See docs/deploy.md.

# The scheduler and the workers run code for whoever reaches them. This comes first in the file,
# so that it is in force before they start.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tiledroads
spec:
  podSelector:
    matchLabels:
      dask.org/cluster-name: tiledroads
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              dask.org/cluster-name: tiledroads
    # The operator asks the scheduler which workers to retire.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: dask-operator
          podSelector:
            matchLabels:
              app.kubernetes.io/name: dask-kubernetes-operator
      ports:
        - port: 8786
        - port: 8787
---
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: tiledroads
spec:
  job:
    spec:
      # A refused input would otherwise be retried for ever, with the workers held.
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes: &scratch
        - name: scratch
          emptyDir: {}
      containers:
        - name: client
          image: &image registry.example/tiledroads:0.1.0
          command:
            - tiledroads
            - extract
            - s3://YOUR_BUCKET/imagery.vrt
            - --output=s3://YOUR_BUCKET/roads.gpkg
            - --work-dir=s3://YOUR_BUCKET/work
            # The operator sets this variable.
            - --scheduler=$(DASK_SCHEDULER_ADDRESS)
          env:
            # All pods start at once, and the scheduler's may still be waiting for a node.
            - name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT
              value: 600s
          envFrom: &credentials
            - secretRef: {name: tiledroads-s3}
          resources:
            requests: {cpu: "1", memory: 4Gi, ephemeral-storage: 10Gi}
            limits: {memory: 4Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &scratch-mount
            - {name: scratch, mountPath: /tmp}
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          volumes: *scratch
          containers:
            - name: scheduler
              image: *image
              command: [dask, scheduler, --port=8786, --no-dashboard, "--dashboard-address=:8787"]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {path: /health, port: http-dashboard}
                periodSeconds: 5
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 2Gi}
              securityContext: *container-security
              volumeMounts: *scratch-mount
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: tiledroads
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
      worker:
        replicas: 16
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          volumes: *scratch
          containers:
            - name: worker
              image: *image
              command:
                - dask
                - worker
                - $(DASK_SCHEDULER_ADDRESS)
                - --name=$(DASK_WORKER_NAME)
                - --nthreads=1
                - --memory-limit=1800MiB
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              envFrom: *credentials
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 2Gi}
              securityContext: *container-security
              volumeMounts: *scratch-mount
