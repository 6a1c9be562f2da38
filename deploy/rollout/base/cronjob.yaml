apiVersion: batch/v1
kind: CronJob
metadata:
  name: kubectl-cp-rollout
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  # A tick that was missed is dropped, so that none starts at some unexpected hour.
  startingDeadlineSeconds: 600
  jobTemplate:
    spec:
      # At this deadline the run gets SIGTERM, and the next tick finishes its work.
      activeDeadlineSeconds: 21600
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: kubectl-cp-rollout
          restartPolicy: Never
          # Time to enable the load balancer's members again, and to remove our Machine hooks.
          terminationGracePeriodSeconds: 240
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: rollout
              image: localhost/kubectl-cp:dev
              imagePullPolicy: IfNotPresent
              command: [kubectl-cp_rollout]
              # The ages come from the annotation kubectl-cp/max-age, unless you add --max-age.
              args: [--expired, --yes]
              env:
                - {name: GOMEMLIMIT, value: 400MiB}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              resources:
                requests: {cpu: 50m, memory: 64Mi}
                limits: {cpu: "1", memory: 512Mi}
