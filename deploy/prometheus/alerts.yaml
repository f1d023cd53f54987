# Example rules. For the Prometheus Operator, put `groups` under the `spec` of a PrometheusRule.
groups:
  - name: kubeporter
    rules:
      - alert: KubeporterPluginFailing
        expr: >-
          increase(kubeporter_plugin_runs_total{result="error"}[15m]) > 0
          unless ignoring (result) increase(kubeporter_plugin_runs_total{result="ok"}[15m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Every recent run of {{ $labels.plugin }} failed. `kubeporter status` shows why."
      - alert: KubeporterCredentialExpiring
        # Renewal starts with a third of the lifetime left: 80 seconds for the shortest vendor tokens.
        expr: kubeporter_credential_expiry_seconds < 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The credential of context {{ $labels.context }} is not being renewed."
      - alert: KubeporterKubeconfigBroken
        expr: kubeporter_kubeconfig_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The kubeconfig does not load. The last good one, if any, is still in service."
      - alert: KubeporterTunnelsBreaking
        expr: >-
          sum without (reason) (rate(kubeporter_tunnels_total{reason=~"link-lost|cut-short"}[10m]))
          / sum without (reason) (rate(kubeporter_tunnels_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than a tenth of tunnels break between the sidecar and the pod."
      - alert: KubeporterTunnelsNearCap
        # Nine tenths of the default --max-tunnels.
        expr: kubeporter_tunnels_open > 0.9 * 2048
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "New tunnels will soon be refused."
      - alert: KubeporterTunnelsSlowToOpen
        expr: histogram_quantile(0.9, rate(kubeporter_tunnel_open_seconds_bucket[10m])) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of tunnels take more than two seconds to open."
