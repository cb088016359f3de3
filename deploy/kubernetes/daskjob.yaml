# A Dask cluster that lasts for one cohort. It needs the Dask Kubernetes operator, which gives the job and
# the workers DASK_SCHEDULER_ADDRESS.
#   kubectl create secret generic adaslic-s3 --from-env-file=s3.env
#   kubectl apply -f deploy/kubernetes/daskjob.yaml
#   kubectl logs -f adaslic-runner
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: adaslic
spec:
  job:
    spec:
      restartPolicy: Never
      securityContext: &pod
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: job
          image: &image adaslic:0.2.0
          command: [adaslic, batch]
          args: ["s3://cohort/scans", "s3://cohort/supervoxels", --size, "8", --features]
          envFrom: &credentials
            - secretRef: {name: adaslic-s3}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
          securityContext: &container
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
  cluster:
    spec:
      worker:
        replicas: 8
        spec:
          securityContext: *pod
          containers:
            - name: worker
              image: *image
              command: [dask, worker]
              # A process per core: writing a small scan's files holds Python's lock.
              args: ["$(DASK_SCHEDULER_ADDRESS)", --name, "$(DASK_WORKER_NAME)", --nworkers, "2",
                     --nthreads, "1", --memory-limit, 3500MiB]
              envFrom: *credentials
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              securityContext: *container
      scheduler:
        spec:
          securityContext: *pod
          containers:
            - name: scheduler
              image: *image
              command: [dask, scheduler]
              args: [--port, "8786", --no-dashboard]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
              resources:
                requests: {cpu: "1", memory: 2Gi}
              securityContext: *container
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: adaslic
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
            - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
---
# Whoever reaches a Dask scheduler or worker can run code on it, with the bucket's credentials.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: adaslic
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: adaslic}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: adaslic}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
