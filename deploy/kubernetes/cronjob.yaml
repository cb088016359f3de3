# Every night, one pod segments whatever is new or changed in a bucket.
#   kubectl create secret generic adaslic-s3 --from-env-file=s3.env
#   kubectl apply -f deploy/kubernetes/cronjob.yaml
#   kubectl create job --from=cronjob/adaslic adaslic-now    # to run it at once
apiVersion: batch/v1
kind: CronJob
metadata:
  name: adaslic
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # An evicted or killed pod is replaced, and the new one skips the finished cases.
      backoffLimit: 3
      podFailurePolicy:
        rules:
          # 1: some cases failed. 2: bad usage. Trying again at once would change neither.
          - action: FailJob
            onExitCodes: {containerName: adaslic, operator: In, values: [1, 2]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: adaslic
              image: adaslic:0.2.0
              command: [adaslic, batch]
              args: ["s3://cohort/scans", "s3://cohort/supervoxels", --size, "8", --features, --memory, 6GiB]
              envFrom:
                - secretRef: {name: adaslic-s3}
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
