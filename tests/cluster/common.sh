# shellcheck shell=bash
# What every script here shares: where the tools live, the Kubernetes releases, and waiting. Sourced.

TEST_TOOLS=${TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/kubeporter-tests}
NEW_KUBERNETES=1.34.3
# The last release before SPDY could travel inside WebSocket.
OLD_KUBERNETES=1.29.4
export TEST_TOOLS NEW_KUBERNETES OLD_KUBERNETES
export PATH=$TEST_TOOLS/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

await() { # WHAT CMD...
  local what=$1 deadline=$((SECONDS + 180))
  shift
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS > deadline)); then
      tail -n 20 "$CLUSTER"/logs/* >&2
      echo "cluster: gave up waiting for $what" >&2
      exit 1
    fi
    sleep 0.3
  done
}
