apiVersion: v2
name: kubeporter
description: Templates that add the kubeporter sidecar to a pod of your own chart
type: library
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
