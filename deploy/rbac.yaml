# What the kubeconfig's identity needs in each namespace of the TARGET cluster that it tunnels into.
# Tokens and the API proxy need nothing: they carry whatever rights the identity has.
#
#   kubectl apply -n NAMESPACE -f deploy/rbac.yaml
#   kubectl create rolebinding kubeporter-tunnel -n NAMESPACE --role kubeporter-tunnel --user USER
#   kubectl create rolebinding kubeporter-resolve -n NAMESPACE --role kubeporter-resolve --user USER
#
# Enough to reach a pod by its name and a port by its number.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubeporter-tunnel
rules:
  - apiGroups: [""]
    resources: [pods/portforward]
    # SPDY is a `create`; SPDY in WebSocket is a `get`.
    verbs: [create, get]
---
# Optional: services, workloads and named ports as targets, and prompt notice of a pod that has gone.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubeporter-resolve
rules:
  - apiGroups: [""]
    resources: [pods, services, replicationcontrollers]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
