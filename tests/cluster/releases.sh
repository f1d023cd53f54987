# shellcheck shell=bash
# Downloads from each program's own maker, for what neither Debian nor micromamba supplies here.
# Sourced by `install`, which sets the versions.

arch=$(dpkg --print-architecture)

download() { curl --fail --silent --show-error --location --retry 3 --proto '=https' "$@"; }

# The checksum file holds either a bare digest or one line for each file of the release.
download_checked() { # URL CHECKSUM_URL FILE
  local sums digest
  sums=$(download "$2")
  digest=$(grep -E "^[0-9a-f]{64}(\$|.*[ */]${1##*/}\$)" <<<"$sums" | cut -c1-64)
  download -o "$3" "$1"
  sha256sum --check --quiet --strict <<<"$digest  $3"
}

program_from_archive() { # DIR PROGRAM URL CHECKSUM_URL
  local work
  work=$(mktemp -d)
  download_checked "$3" "$4" "$work/archive"
  case $3 in
    *.zip) unzip -q "$work/archive" -d "$work" ;;
    *) tar -xzf "$work/archive" -C "$work" ;;
  esac
  install -D "$(find "$work" -type f -name "$2")" "$1/bin/$2"
  rm -r "$work"
}

kubernetes_release() { # DIR VERSION
  local program url
  mkdir -p "$1/bin"
  for program in kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl; do
    url=https://dl.k8s.io/release/v$2/bin/linux/$arch/$program
    download_checked "$url" "$url.sha256" "$1/bin/$program"
    chmod +x "$1/bin/$program"
  done
}

program_releases() { # DIR
  local url
  url=https://github.com/rhysd/actionlint/releases/download/v$ACTIONLINT/actionlint_$ACTIONLINT
  program_from_archive "$1" actionlint "${url}_linux_$arch.tar.gz" "${url}_checksums.txt"
  url=https://github.com/EmbarkStudios/cargo-deny/releases/download/$CARGO_DENY
  url+=/cargo-deny-$CARGO_DENY-$(uname -m)-unknown-linux-musl.tar.gz
  program_from_archive "$1" cargo-deny "$url" "$url.sha256"
  url=https://get.helm.sh/helm-v$HELM-linux-$arch.tar.gz
  program_from_archive "$1" helm "$url" "$url.sha256sum"
  url=https://github.com/Azure/kubelogin/releases/download/v$KUBELOGIN/kubelogin-linux-$arch.zip
  program_from_archive "$1" kubelogin "$url" "$url.sha256"
  url=https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2Fv$KUSTOMIZE
  program_from_archive "$1" kustomize "$url/kustomize_v${KUSTOMIZE}_linux_$arch.tar.gz" "$url/checksums.txt"
}

rust_release() {
  echo "install: Rust, by rustup"
  download https://sh.rustup.rs | sh -s -- -y -q --no-modify-path --profile minimal -c clippy,rustfmt
}

gke_plugin_release() {
  local repository=https://packages.cloud.google.com/apt key=/usr/share/keyrings/cloud.google.asc
  echo "install: Google's apt repository, for gke-gcloud-auth-plugin"
  download -o "$key" "$repository/doc/apt-key.gpg"
  echo "deb [signed-by=$key] $repository cloud-sdk main" >/etc/apt/sources.list.d/google-cloud-sdk.list
  debian google-cloud-cli-gke-gcloud-auth-plugin
}
