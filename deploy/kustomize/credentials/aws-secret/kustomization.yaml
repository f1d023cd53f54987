# AWS keys from a Secret, for the sidecar alone. The plugin reads the file on each run, so it can rotate.
#
#   kubectl create secret generic kubeporter-aws --from-file=credentials=PATH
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
                  - {name: AWS_SHARED_CREDENTIALS_FILE, value: /var/run/secrets/aws-keys/credentials}
                volumeMounts:
                  - {name: kubeporter-aws-keys, mountPath: /var/run/secrets/aws-keys, readOnly: true}
            volumes:
              - name: kubeporter-aws-keys
                secret: {secretName: kubeporter-aws}
