# Adds kubeporter to every workload labelled `kubeporter: enabled`, and connects its first container.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - controller.yaml
patches:
  - path: sidecar.yaml
    target:
      kind: Deployment|StatefulSet|DaemonSet|Job
      labelSelector: kubeporter=enabled
# A patch would have to know the container's name, or that it already has env and volumeMounts.
replacements:
  - source: {name: kubeporter-controller, fieldPath: data.kubeconfig}
    targets:
      - select: {labelSelector: kubeporter=enabled}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=KUBECONFIG].value"]
        options: {create: true}
  - source: {name: kubeporter-controller, fieldPath: data.mountPath}
    targets:
      - select: {labelSelector: kubeporter=enabled}
        fieldPaths: ["spec.template.spec.containers.0.volumeMounts.[name=kubeporter].mountPath"]
        options: {create: true}
  - source: {name: kubeporter-controller, fieldPath: data.readOnly}
    targets:
      - select: {labelSelector: kubeporter=enabled}
        fieldPaths: ["spec.template.spec.containers.0.volumeMounts.[name=kubeporter].readOnly"]
        options: {create: true}
