# A chart that depends on this one sets these under `kubeporter:`.
image: kubeporter:0.1.0
kubeconfig:
  secretName: kubeporter-kubeconfig
  key: config
# Probes and /metrics.
healthPort: 9753
# With a port, the controller's KUBECONFIG goes through the API proxy on it.
proxyPort: null
# Flags for `kubeporter serve`, such as --allow-namespace=jobs.
args: []
# For cloud credentials: the sidecar alone gets these.
extraEnv: []
extraVolumeMounts: []
extraVolumes: []
resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 1Gi}
