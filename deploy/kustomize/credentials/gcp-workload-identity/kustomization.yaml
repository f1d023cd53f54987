# Workload Identity Federation, for the sidecar alone. The pool's provider must allow the audience
# `kubeporter`, and the credential configuration must read /var/run/secrets/gcp/token.
#
#   kubectl create configmap kubeporter-gcp --from-file=credentials.json=PATH
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: Deployment|StatefulSet|DaemonSet|Job
      labelSelector: kubeporter=enabled
    patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            initContainers:
              - name: kubeporter
                env:
                  - {name: GOOGLE_APPLICATION_CREDENTIALS, value: /var/run/secrets/gcp/credentials.json}
                volumeMounts:
                  - {name: kubeporter-gcp, mountPath: /var/run/secrets/gcp, readOnly: true}
            volumes:
              - name: kubeporter-gcp
                projected:
                  sources:
                    - serviceAccountToken: {path: token, audience: kubeporter}
                    - configMap: {name: kubeporter-gcp}
