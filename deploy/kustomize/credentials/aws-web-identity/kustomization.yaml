# An IAM role that trusts the pod's service account, for the sidecar alone. Leave the service account
# without the role-arn annotation: EKS would hand the role to every container.
#
#   kubectl create configmap kubeporter-aws --from-literal=AWS_ROLE_ARN=ARN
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
                  - name: AWS_ROLE_ARN
                    valueFrom: {configMapKeyRef: {name: kubeporter-aws, key: AWS_ROLE_ARN}}
                  - {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /var/run/secrets/aws/token}
                volumeMounts:
                  - {name: kubeporter-aws, mountPath: /var/run/secrets/aws, readOnly: true}
            volumes:
              - name: kubeporter-aws
                projected:
                  sources:
                    - serviceAccountToken: {path: token, audience: sts.amazonaws.com}
