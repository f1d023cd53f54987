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
# Each name is a regular expression. It takes the exact name, quoted or not, and also matches its own text,
# since Kustomize adds a missing entry under that text and then looks for it again.
replacements:
  - source: {name: kubeporter-controller, fieldPath: spec.containers.0.env.0}
    targets:
      - select: {labelSelector: kubeporter=enabled}
        fieldPaths: ['spec.template.spec.containers.0.env.[name=^\W?KUBECONFIG\W?$|kubeporter-adds]']
        options: {create: true}
  - source: {name: kubeporter-controller, fieldPath: spec.containers.0.volumeMounts.0}
    targets:
      - select: {labelSelector: kubeporter=enabled}
        fieldPaths: ['spec.template.spec.containers.0.volumeMounts.[name=^\W?kubeporter\W?$|kubeporter-adds]']
        options: {create: true}
  - source: {name: kubeporter-controller, fieldPath: spec.securityContext.supplementalGroups.0}
    targets:
      - select: {labelSelector: kubeporter=enabled}
        fieldPaths: ['spec.template.spec.securityContext.supplementalGroups.[=65532]']
        options: {create: true}
transformers:
  - check.yaml
