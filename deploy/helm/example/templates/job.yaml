apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      securityContext:
        supplementalGroups: {{- include "kubeporter.groups" . | nindent 10 }}
      initContainers: {{- include "kubeporter.sidecar" . | nindent 8 }}
      containers:
        - name: controller
          image: {{ .Values.image | quote }}
          command: {{ toJson .Values.command }}
          env: {{- include "kubeporter.env" . | nindent 12 }}
          volumeMounts: {{- include "kubeporter.volumeMounts" . | nindent 12 }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes: {{- include "kubeporter.volumes" . | nindent 8 }}
