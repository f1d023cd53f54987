name: ci

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: docker.io/library/rust:1.95.0-bookworm
      # The test cluster makes its own namespaces, and its overlay mounts cannot sit on the container's.
      options: --privileged --init --cgroupns host --volume /tmp
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          # One test runs `cargo install --git` on the checkout.
          fetch-depth: 0
      - run: git config --global safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: bash .ci/run

  # From the real base images, on each architecture's own runner.
  image:
    needs: test
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: docker/setup-buildx-action@bb05f3f5519dd87d3ba754cc423b652a5edd6d2c # v4.2.0
      - name: Build, and check the size and each bundled program
        shell: bash
        run: |
          docker buildx build --file docker/Dockerfile --tag kubeporter --load .
          test "$(docker export "$(docker create kubeporter)" | wc -c)" -lt 100000000
          for program in kubeporter kubeporter-eks gke-gcloud-auth-plugin kubelogin; do
            docker run --rm --read-only --network none --entrypoint "$program" kubeporter --version
          done
      - if: github.ref_type == 'tag'
        uses: docker/login-action@dbcb813823bdd20940b903addbd779551569679f # v4.6.0
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ secrets.GITHUB_TOKEN }}
      - if: github.ref_type == 'tag'
        name: Push with an SBOM
        run: |
          for target in default slim; do
            docker buildx build --file docker/Dockerfile --target "$target" --sbom=true --push \
              --build-arg "VERSION=${GITHUB_REF_NAME#v}" \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
              --label "org.opencontainers.image.revision=$GITHUB_SHA" \
              --tag "ghcr.io/${GITHUB_REPOSITORY@L}:${GITHUB_REF_NAME#v}-$target-$ARCH" .
          done
        shell: bash

  publish:
    if: github.ref_type == 'tag'
    needs: image
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      packages: write
    steps:
      - uses: docker/login-action@dbcb813823bdd20940b903addbd779551569679f # v4.6.0
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ secrets.GITHUB_TOKEN }}
      - name: Join both architectures under one tag
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY@L}:${GITHUB_REF_NAME#v}"
          docker buildx imagetools create --tag "$image" "$image"-default-{amd64,arm64}
          docker buildx imagetools create --tag "$image-slim" "$image"-slim-{amd64,arm64}
