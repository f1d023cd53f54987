# Never applied: kustomization.yaml copies these two entries into the workload's first container.
apiVersion: v1
kind: Pod
metadata:
  name: kubeporter-controller
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  containers:
    - name: controller
      env:
        - {name: KUBECONFIG, value: /run/kubeporter/kubeconfig}
      volumeMounts:
        - {name: kubeporter, mountPath: /run/kubeporter, readOnly: true}
