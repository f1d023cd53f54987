# shellcheck shell=bash
# Writes a cluster's keys and settings into the current directory, which is $CLUSTER. Sourced.

certificate() { # NAME SUBJECT [OPTION...]
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj "$2" \
    -keyout "$1.key" -out "$1.crt" "${@:3}" 2>/dev/null
}

write_kubeconfig() { # FILE CLUSTER-YAML USER-YAML
  cat >"$1" <<YAML
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: $2}]
contexts: [{name: test, context: {cluster: test, user: test, namespace: default}}]
users: [{name: test, user: $3}]
YAML
}

write_credentials() {
  local signed=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE) server
  certificate ca "/CN=test-ca-$KUBERNETES" -addext keyUsage=critical,keyCertSign
  certificate server /CN=kube-apiserver "${signed[@]}" \
    -addext "subjectAltName=IP:127.0.0.1,IP:$SUBNET.1,IP:10.96.0.1,DNS:localhost,DNS:kubernetes.default.svc"
  certificate admin /O=system:masters/CN=admin "${signed[@]}" -addext extendedKeyUsage=clientAuth
  openssl genrsa -out service-account.key 2048 2>/dev/null
  openssl rand -hex 16 >token
  echo "$(cat token),token-admin,1,system:masters" >tokens.csv
  echo "$SUBNET.1" >address

  server="{server: \"https://$SUBNET.1:6443\", certificate-authority-data: $(base64 -w0 ca.crt)}"
  write_kubeconfig token.yaml "$server" "{token: \"$(cat token)\"}"
  write_kubeconfig admin.yaml "$server" \
    "{client-certificate-data: $(base64 -w0 admin.crt), client-key-data: $(base64 -w0 admin.key)}"
  write_kubeconfig webhook.yaml "{server: \"http://$SUBNET.1:6480/review\"}" "{}"
}

write_node_config() {
  cat >containerd.toml <<TOML
version = 2
root = "$CLUSTER/containerd"
[grpc]
address = "$CLUSTER/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/box:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$CLUSTER/cni"}
TOML
  mkdir cni
  cat >cni/10-pods.conflist <<JSON
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isDefaultGateway": true,
 "ipam": {"type": "host-local", "subnet": "$SUBNET.0/24", "dataDir": "/run/cni-ipam"}}]}
JSON
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$CLUSTER/containerd.sock
authentication: {x509: {clientCAFile: $CLUSTER/ca.crt}}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
maxPods: 250
# A changed Secret reaches its pod at the next sync.
syncFrequency: 3s
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML
}
