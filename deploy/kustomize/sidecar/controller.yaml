# Never applied: only the source of the values that kustomization.yaml copies into the controller.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kubeporter-controller
  annotations:
    config.kubernetes.io/local-config: "true"
data:
  kubeconfig: /run/kubeporter/kubeconfig
  mountPath: /run/kubeporter
  readOnly: "true"
