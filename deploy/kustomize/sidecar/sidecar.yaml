# The target in kustomization.yaml picks the workloads; this kind and name are not used.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      # Turns a `null` into a map, to which kustomization.yaml can add.
      securityContext: {}
      initContainers:
        - name: kubeporter
          image: kubeporter:0.1.0
          restartPolicy: Always
          env:
            - {name: KUBEPORTER_KUBECONFIG, value: /etc/kubeporter/config}
            - {name: KUBEPORTER_HEALTH_ADDRESS, value: "0.0.0.0:9753"}
          ports:
            - {name: kubeporter, containerPort: 9753}
          startupProbe:
            httpGet: {path: /readyz, port: 9753}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: 9753}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: kubeporter, mountPath: /run/kubeporter}
            - {name: kubeporter-state, mountPath: /var/lib/kubeporter}
            - {name: kubeporter-kubeconfig, mountPath: /etc/kubeporter, readOnly: true}
      volumes:
        - name: kubeporter
          emptyDir: {}
        - name: kubeporter-state
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        - name: kubeporter-kubeconfig
          secret: {secretName: kubeporter-kubeconfig}
