# kubeporter as a plain container, for Kubernetes before 1.29. Otherwise the same as pod.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: controller
spec:
  securityContext:
    # The socket belongs to this group, and this puts every container in it.
    supplementalGroups: [65532]
  containers:
    # First in the list: the kubelet starts containers in order.
    - name: kubeporter
      image: kubeporter:0.1.0
      env:
        - {name: KUBEPORTER_KUBECONFIG, value: /etc/kubeporter/config}
        - {name: KUBEPORTER_HEALTH_ADDRESS, value: "0.0.0.0:9753"}
      ports:
        - {name: kubeporter, containerPort: 9753}
      # Holds the controller back until the socket answers and the kubeconfig is published.
      lifecycle:
        postStart:
          exec: {command: [kubeporter, wait, --timeout, 1m]}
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
        # No subPath: the kubelet never updates such a mount.
        - {name: kubeporter-kubeconfig, mountPath: /etc/kubeporter, readOnly: true}
    - name: controller
      image: docker.io/library/busybox:1.37.0
      command: [sh, -c, "trap exit TERM; while :; do /run/kubeporter/bin/kubeporter status; sleep 60 & wait; done"]
      env:
        - {name: KUBECONFIG, value: /run/kubeporter/kubeconfig}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: kubeporter, mountPath: /run/kubeporter, readOnly: true}
  volumes:
    - name: kubeporter
      emptyDir: {}
    # Plugins cache tokens here, so it stays off the node's disk and out of other containers.
    - name: kubeporter-state
      emptyDir: {medium: Memory, sizeLimit: 64Mi}
    - name: kubeporter-kubeconfig
      secret: {secretName: kubeporter-kubeconfig}
