image: docker.io/library/busybox:1.37.0
command: [/run/kubeporter/bin/kubeporter, status]
