# Adds kubeporter to SkyPilot's Helm chart, with SkyPilot's stock image. See docs/skypilot.md.
kubernetesCredentials:
  # Makes the volume `kube-config` from the Secret `kube-credentials`.
  useKubeconfig: true

# The server is root without capabilities, so it needs the socket's group. Not fsGroup: that would
# make the ssh keys on SkyPilot's volume group-readable, and ssh would refuse them.
podSecurityContext:
  supplementalGroups: [65532]

extraInitContainers:
  - name: kubeporter
    image: kubeporter:0.1.0
    restartPolicy: Always
    env:
      - {name: KUBEPORTER_KUBECONFIG, value: /etc/kubeporter/config}
      - {name: KUBEPORTER_HEALTH_ADDRESS, value: "0.0.0.0:9753"}
      - {name: KUBEPORTER_PROXY_PORT, value: "9754"}
    ports:
      - {name: kubeporter, containerPort: 9753}
    startupProbe:
      httpGet: {path: /readyz, port: 9753}
      periodSeconds: 1
      failureThreshold: 300
    livenessProbe:
      httpGet: {path: /healthz, port: 9753}
      timeoutSeconds: 5
    resources:
      requests: {cpu: 10m, memory: 64Mi}
      limits: {memory: 1Gi}
    securityContext:
      runAsNonRoot: true
      runAsUser: 65532
      runAsGroup: 65532
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
    volumeMounts:
      - {name: kubeporter, mountPath: /run/kubeporter}
      - {name: kubeporter-state, mountPath: /var/lib/kubeporter}
      - {name: kube-config, mountPath: /etc/kubeporter, readOnly: true}

apiService:
  extraVolumes:
    - name: kubeporter
      emptyDir: {}
    - name: kubeporter-state
      emptyDir: {medium: Memory, sizeLimit: 64Mi}
  extraVolumeMounts:
    - {name: kubeporter, mountPath: /run/kubeporter, readOnly: true}
  extraEnvs:
    # Through the API proxy, because the Python client neither renews certificates nor retries a 401.
    - {name: KUBECONFIG, value: /run/kubeporter/kubeconfig-proxy}
  # Runs in the shell that starts the server. It puts the kubectl front ahead of the image's kubectl.
  preDeployHook: |-
    export PATH="/run/kubeporter/bin:$PATH"
  # The published kubeconfig works only in this pod, so controllers must stay in it.
  config: |
    jobs:
      controller:
        consolidation_mode: true
    serve:
      controller:
        consolidation_mode: true
