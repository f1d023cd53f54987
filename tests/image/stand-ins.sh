# shellcheck shell=bash disable=SC2154
# Stand-ins for the images that the Dockerfile and the examples name, made from this machine's
# programs. Sourced by `build`, which sets $work and $buildah.

# Turns the directory $work/NAME into the image localhost/NAME.
pack() { # NAME [CONFIG-OPTION...]
  local container
  container=$("${buildah[@]}" from scratch)
  "${buildah[@]}" add --quiet "$container" "$work/$1" / >/dev/null
  "${buildah[@]}" config "${@:2}" "$container"
  "${buildah[@]}" commit --quiet --rm "$container" "localhost/$1" >/dev/null
}

# Little more than mount points. With this machine's compilers and Cargo's directories at their usual
# paths, the Dockerfile's `cargo build` compiles only what target/ lacks.
rust_stand_in() {
  local root=$work/rust cargo_home=${CARGO_HOME:-$HOME/.cargo} toolchain dir
  toolchain=$(rustc --print sysroot)
  mkdir -p "$root"/{etc/ssl/certs,tmp,usr}
  for dir in bin lib lib64 sbin; do ln -s "usr/$dir" "$root/$dir"; done
  cat /usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"
  pack rust --env "PATH=$toolchain/bin:/usr/bin" --env "CARGO_HOME=$cargo_home" --env CARGO_NET_OFFLINE=true
  STAND_INS+=(--build-arg RUST_IMAGE=localhost/rust --volume "$PWD/target:/src/target")
  # The registry is named apart so that it, too, wins over a cache mount at the same path.
  for dir in /usr/{bin,include,lib,lib64,libexec,share} /etc/alternatives "$toolchain" "$cargo_home"{,/registry}; do
    [[ ! -d $dir ]] || STAND_INS+=(--volume "$dir:$dir:ro")
  done
}

# The real plugins, at the paths that their makers' images use.
plugin_stand_ins() {
  install -D -t "$work/gke/usr/lib/google-cloud-sdk/bin" "$(command -v gke-gcloud-auth-plugin)"
  install -D -t "$work/kubelogin/usr/local/bin" "$(command -v kubelogin)"
  pack gke
  pack kubelogin
  STAND_INS+=(--build-arg GKE_PLUGIN_IMAGE=localhost/gke --build-arg KUBELOGIN_IMAGE=localhost/kubelogin)

  # Azure's own kubelogin is static. conda-forge's needs no library, but does need the dynamic loader.
  mkdir "$work/loader"
  cp -L --parents -t "$work/loader" "$(ldd /bin/sh | grep -o '/[^ ]*/ld-linux[^ ]*')"
  pack loader
}

controller_image() {
  local root=$work/controller:1 applet program
  install -D -t "$root/bin" /bin/busybox "$(command -v kubectl)"
  for applet in $(busybox --list); do
    [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"
  done
  for program in /usr/bin/{curl,socat,ssh}; do
    { echo "$program" && ldd "$program" | grep -o '/[^ ]*'; } | xargs cp -L --parents -t "$root"
  done
  mkdir -p "$root/etc"
  mkdir -m 1777 "$root/tmp"
  printf 'root:x:0:0::/tmp:/bin/sh\ncontroller:x:1000:1000::/tmp:/bin/sh\n' >"$root/etc/passwd"
  pack controller:1 --env PATH=/bin:/usr/bin
}

# Sets STAND_INS to the options that make a build use them.
make_stand_ins() {
  STAND_INS=()
  rust_stand_in
  plugin_stand_ins
  controller_image
}
