# A workload that knows nothing of kubeporter but for one label.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
  labels:
    kubeporter: enabled
spec:
  selector:
    matchLabels: {app: controller}
  template:
    metadata:
      labels: {app: controller}
    spec:
      containers:
        - name: controller
          image: docker.io/library/busybox:1.37.0
          command: [sh, -c, "trap exit TERM; while :; do /run/kubeporter/bin/kubeporter status; sleep 60 & wait; done"]
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
