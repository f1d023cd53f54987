# Kustomize silently adds nothing to a list that is written as `null`, and a controller without KUBECONFIG would
# act on its own cluster. Each move changes nothing, but fails the build if its list is still not there.
apiVersion: builtin
kind: PatchTransformer
metadata:
  name: kubeporter-check
target:
  labelSelector: kubeporter=enabled
patch: |
  - op: move
    from: /spec/template/spec/containers/0/env/0
    path: /spec/template/spec/containers/0/env/0
  - op: move
    from: /spec/template/spec/containers/0/volumeMounts/0
    path: /spec/template/spec/containers/0/volumeMounts/0
  - op: move
    from: /spec/template/spec/securityContext/supplementalGroups/0
    path: /spec/template/spec/securityContext/supplementalGroups/0
