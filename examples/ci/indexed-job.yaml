# A Kubernetes Indexed Job that tests a folder of packages in eight shards. Each pod runs a sandbox
# of its own, so it needs no privileges and no access to the cluster that hosts it.
apiVersion: batch/v1
kind: Job
metadata:
  name: test-operators
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 0 # a failed shard neither runs again nor stops the others
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: test
          image: registry.example.com/operators-ci # your image, with olmkit and /operators
          # Kubernetes counts from 0, and shards from 1.
          command:
            - sh
            - -c
            - olmkit test /operators --jobs 2 --shard "$(expr "$JOB_COMPLETION_INDEX" + 1)/8"
          env:
            - {name: HOME, value: /work}
          resources:
            requests: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: work, mountPath: /work}
      volumes:
        - name: work
          emptyDir: {}
