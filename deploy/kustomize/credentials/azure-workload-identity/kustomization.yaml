# An Entra identity federated with the pod's service account, for the sidecar alone. Leave the pod
# without the azure.workload.identity/use label: AKS would hand the identity to every container.
#
#   kubectl create configmap kubeporter-azure --from-literal=AZURE_CLIENT_ID=ID --from-literal=AZURE_TENANT_ID=ID \
#     --from-literal=AZURE_AUTHORITY_HOST=https://login.microsoftonline.com/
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
                  - name: AZURE_CLIENT_ID
                    valueFrom: {configMapKeyRef: {name: kubeporter-azure, key: AZURE_CLIENT_ID}}
                  - name: AZURE_TENANT_ID
                    valueFrom: {configMapKeyRef: {name: kubeporter-azure, key: AZURE_TENANT_ID}}
                  - name: AZURE_AUTHORITY_HOST
                    valueFrom: {configMapKeyRef: {name: kubeporter-azure, key: AZURE_AUTHORITY_HOST}}
                  - {name: AZURE_FEDERATED_TOKEN_FILE, value: /var/run/secrets/azure/token}
                  # Replaces a --login that needs a person, as the default does, or that names no client.
                  - {name: AAD_LOGIN_METHOD, value: workloadidentity}
                volumeMounts:
                  - {name: kubeporter-azure, mountPath: /var/run/secrets/azure, readOnly: true}
            volumes:
              - name: kubeporter-azure
                projected:
                  sources:
                    - serviceAccountToken: {path: token, audience: "api://AzureADTokenExchange"}
