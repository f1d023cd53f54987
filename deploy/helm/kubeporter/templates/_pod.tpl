{{/* Each template takes the top-level context and gives list items, so your own can follow them. */}}

{{/* For the pod's initContainers. */}}
{{- define "kubeporter.sidecar" -}}
{{- with .Values.kubeporter -}}
- name: kubeporter
  image: {{ .image | quote }}
  restartPolicy: Always
  {{- with .args }}
  args: {{ prepend . "serve" | toStrings | compact | toJson }}
  {{- end }}
  env:
    - {name: KUBEPORTER_KUBECONFIG, value: {{ print "/etc/kubeporter/" .kubeconfig.key | quote }}}
    - {name: KUBEPORTER_HEALTH_ADDRESS, value: "0.0.0.0:{{ .healthPort }}"}
    {{- with .proxyPort }}
    - {name: KUBEPORTER_PROXY_PORT, value: {{ quote . }}}
    {{- end }}
    {{- with .extraEnv }}{{ toYaml . | nindent 4 }}{{ end }}
  ports:
    - {name: kubeporter, containerPort: {{ .healthPort }}}
  startupProbe:
    httpGet: {path: /readyz, port: {{ .healthPort }}}
    periodSeconds: 1
    failureThreshold: 300
  livenessProbe:
    httpGet: {path: /healthz, port: {{ .healthPort }}}
    timeoutSeconds: 5
  resources: {{- toYaml .resources | nindent 4 }}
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
    {{- with .extraVolumeMounts }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
{{- end }}

{{/* For the pod's volumes. */}}
{{- define "kubeporter.volumes" -}}
{{- with .Values.kubeporter -}}
- name: kubeporter
  emptyDir: {}
- name: kubeporter-state
  emptyDir: {medium: Memory, sizeLimit: 64Mi}
- name: kubeporter-kubeconfig
  secret: {secretName: {{ required "kubeporter.kubeconfig.secretName must name a Secret" .kubeconfig.secretName | quote }}}
{{- with .extraVolumes }}{{ toYaml . | nindent 0 }}{{ end }}
{{- end }}
{{- end }}

{{/* For the pod's securityContext.supplementalGroups. */}}
{{- define "kubeporter.groups" -}}
- 65532
{{- end }}

{{/* For the controller's env. */}}
{{- define "kubeporter.env" -}}
- {name: KUBECONFIG, value: /run/kubeporter/kubeconfig{{ if .Values.kubeporter.proxyPort }}-proxy{{ end }}}
{{- end }}

{{/* For the controller's volumeMounts. */}}
{{- define "kubeporter.volumeMounts" -}}
- {name: kubeporter, mountPath: /run/kubeporter, readOnly: true}
{{- end }}
