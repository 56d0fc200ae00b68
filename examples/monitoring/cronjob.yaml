# Runs doctor every ten minutes, and gives its metrics to a Pushgateway.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: olmkit-doctor
  namespace: olmkit-doctor
spec:
  schedule: "*/10 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # the next run is the retry
      activeDeadlineSeconds: 300
      template:
        spec:
          serviceAccountName: olmkit-doctor
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: doctor
              image: registry.example.com/olmkit # your image, with olmkit, curl and a numeric USER
              # The metrics carry doctor's verdict, so the Job fails only if they are not delivered.
              # A PUT replaces the whole group, which drops the series of findings that have gone.
              command:
                - sh
                - -c
                - |
                  olmkit doctor -o prometheus > "$HOME/metrics"
                  test -s "$HOME/metrics" && curl -fsS -T "$HOME/metrics" "$PUSH_URL"
              env:
                - {name: HOME, value: /work}
                - {name: PUSH_URL, value: "http://pushgateway.monitoring:9091/metrics/job/olmkit-doctor"}
              resources:
                requests: {cpu: 100m, memory: 256Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - {name: work, mountPath: /work}
          volumes:
            - name: work
              emptyDir: {}
