#   kubectl create secret generic kubeporter-kubeconfig --from-file=config=PATH
#   helm install example deploy/helm/example --dependency-update
apiVersion: v2
name: example
description: A Job that uses the kubeporter library chart
version: 0.1.0
dependencies:
  - name: kubeporter
    version: 0.1.0
    repository: file://../kubeporter
