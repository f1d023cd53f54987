# Never applied: kustomization.yaml copies these entries into the workload and its first container.
apiVersion: v1
kind: Pod
metadata:
  name: kubeporter-controller
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  securityContext:
    # The socket's group.
    supplementalGroups: [65532]
  containers:
    - name: controller
      env:
        - {name: KUBECONFIG, value: /run/kubeporter/kubeconfig}
      volumeMounts:
        - {name: kubeporter, mountPath: /run/kubeporter, readOnly: true}
