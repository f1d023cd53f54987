# For `promtool test rules`: two sidecars, one in health and one with every fault.
rule_files: [../../deploy/prometheus/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'kubeporter_plugin_runs_total{pod="well",plugin="aws",result="ok"}', values: 0+1x30}
      - {series: 'kubeporter_plugin_runs_total{pod="well",plugin="aws",result="error"}', values: 0+1x30}
      - {series: 'kubeporter_plugin_runs_total{pod="ill",plugin="aws",result="ok"}', values: 5+0x30}
      - {series: 'kubeporter_plugin_runs_total{pod="ill",plugin="aws",result="error"}', values: 0+1x30}
      - {series: 'kubeporter_credential_expiry_seconds{pod="well",context="a"}', values: 80+0x30}
      - {series: 'kubeporter_credential_expiry_seconds{pod="ill",context="a"}', values: 0+0x30}
      - {series: 'kubeporter_kubeconfig_ok{pod="well"}', values: 1+0x30}
      - {series: 'kubeporter_kubeconfig_ok{pod="ill"}', values: 0+0x30}
      - {series: 'kubeporter_tunnels_total{pod="well",reason="caller-closed"}', values: 0+100x30}
      - {series: 'kubeporter_tunnels_total{pod="well",reason="link-lost"}', values: 0+1x30}
      - {series: 'kubeporter_tunnels_total{pod="ill",reason="caller-closed"}', values: 0+100x30}
      - {series: 'kubeporter_tunnels_total{pod="ill",reason="link-lost"}', values: 0+20x30}
      - {series: 'kubeporter_tunnels_open{pod="well"}', values: 1000+0x30}
      - {series: 'kubeporter_tunnels_open{pod="ill"}', values: 2000+0x30}
      - {series: 'kubeporter_tunnel_open_seconds_bucket{pod="well",le="0.128"}', values: 0+10x30}
      - {series: 'kubeporter_tunnel_open_seconds_bucket{pod="well",le="4.096"}', values: 0+10x30}
      - {series: 'kubeporter_tunnel_open_seconds_bucket{pod="well",le="+Inf"}', values: 0+10x30}
      - {series: 'kubeporter_tunnel_open_seconds_bucket{pod="ill",le="0.128"}', values: 0+1x30}
      - {series: 'kubeporter_tunnel_open_seconds_bucket{pod="ill",le="4.096"}', values: 0+10x30}
      - {series: 'kubeporter_tunnel_open_seconds_bucket{pod="ill",le="+Inf"}', values: 0+10x30}
    promql_expr_test:
      - expr: count by (alertname, pod) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KubeporterPluginFailing",pod="ill"}', value: 1}
          - {labels: '{alertname="KubeporterCredentialExpiring",pod="ill"}', value: 1}
          - {labels: '{alertname="KubeporterKubeconfigBroken",pod="ill"}', value: 1}
          - {labels: '{alertname="KubeporterTunnelsBreaking",pod="ill"}', value: 1}
          - {labels: '{alertname="KubeporterTunnelsNearCap",pod="ill"}', value: 1}
          - {labels: '{alertname="KubeporterTunnelsSlowToOpen",pod="ill"}', value: 1}
