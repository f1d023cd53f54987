#   kubectl create secret generic kubeporter-kubeconfig --from-file=config=PATH
#   kubectl apply -k deploy/kustomize/example
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
components:
  - ../sidecar
