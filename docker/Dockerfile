# Build from the top of the repository:
#
#   docker build -f docker/Dockerfile -t kubeporter:0.1.0 .    kubeporter with the EKS, GKE and AKS plugins
#   ... --target slim                                          kubeporter alone
#   ... --target full                                          every plugin in the catalog
#
# Every source below is published for linux/amd64 and linux/arm64.

ARG RUST_IMAGE=docker.io/library/rust:1.95.0-bookworm
ARG BASE_IMAGE=scratch
ARG GKE_PLUGIN_IMAGE=gcr.io/google.com/cloudsdktool/google-cloud-cli:573.0.0
ARG KUBELOGIN_IMAGE=ghcr.io/azure/kubelogin:v0.2.19

# Only `full` uses these.
ARG PYTHON_IMAGE=docker.io/library/python:3.13.15-slim-bookworm
ARG GO_IMAGE=docker.io/library/golang:1.26.7-bookworm
ARG GCLOUD_IMAGE=gcr.io/google.com/cloudsdktool/google-cloud-cli:573.0.0-stable
ARG OIDC_LOGIN_IMAGE=ghcr.io/int128/kubelogin:v1.36.3
ARG TELEPORT_IMAGE=public.ecr.aws/gravitational/teleport-distroless:18.11.10

FROM ${GKE_PLUGIN_IMAGE} AS gke-plugin
FROM ${KUBELOGIN_IMAGE} AS kubelogin
FROM ${GCLOUD_IMAGE} AS gcloud
FROM ${OIDC_LOGIN_IMAGE} AS oidc-login
FROM ${TELEPORT_IMAGE} AS teleport

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked \
    && release="target/$(rustc --print host-tuple)/release" \
    && install -D -t /out/slim/usr/local/bin "$release/kubeporter" \
    && install -D -t /out/plugins "$release/kubeporter-eks"
RUN install -D -m 0644 -t /out/slim/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt \
    && install -D -m 0644 -t /out/slim/usr/share/doc/kubeporter LICENSE \
    && echo 'kubeporter:x:65532:65532::/home/kubeporter:/sbin/nologin' >/out/slim/etc/passwd \
    && echo 'kubeporter:x:65532:' >/out/slim/etc/group \
    && mkdir /out/empty

FROM build AS plugins
COPY --from=gke-plugin /usr/lib/google-cloud-sdk/bin/gke-gcloud-auth-plugin /out/plugins/
COPY --from=kubelogin /usr/local/bin/kubelogin /out/plugins/
# Azure's build keeps its symbols, which the size budget has no room for.
RUN if nm /out/plugins/kubelogin 2>/dev/null | grep -q .; then strip /out/plugins/kubelogin; fi

# DigitalOcean's image is amd64 only, and Nebius has none.
FROM ${GO_IMAGE} AS vendor-programs
ARG DOCTL_VERSION=1.166.0
ARG NEBIUS_VERSION=0.12.254
RUN CGO_ENABLED=0 GOBIN=/out go install -trimpath -ldflags=-s \
    "github.com/digitalocean/doctl/cmd/doctl@v${DOCTL_VERSION}"
RUN arch="$(uname -m)" \
    && if [ "$arch" = aarch64 ]; then arch=arm64; fi \
    && curl --fail --silent --show-error --location --output /out/nebius \
    "https://storage.eu-north1.nebius.cloud/cli/release/${NEBIUS_VERSION}/linux/${arch}/nebius" \
    && chmod 0755 /out/nebius

FROM ${PYTHON_IMAGE} AS vendor-clis
ARG OCI_CLI_VERSION=3.89.3
RUN python -m venv /opt/oci \
    && /opt/oci/bin/pip install --no-cache-dir "oci-cli==${OCI_CLI_VERSION}" \
    && ln -s /opt/oci/bin/oci /usr/lib/google-cloud-sdk/bin/gcloud /usr/local/bin/
COPY --from=gcloud /usr/lib/google-cloud-sdk /usr/lib/google-cloud-sdk
COPY --from=oidc-login /kubelogin /usr/local/bin/kubectl-oidc_login
COPY --from=teleport /usr/local/bin/tsh /usr/local/bin/
COPY --from=vendor-programs /out/ /usr/local/bin/
COPY --from=plugins /out/plugins/ /usr/local/bin/

# A stage cannot inherit settings from two bases, so `full` repeats those of `slim`.
FROM vendor-clis AS full
COPY --from=build /out/slim/usr/ /usr/
RUN useradd --uid 65532 --user-group --create-home --shell /usr/sbin/nologin kubeporter \
    && install -d -o 65532 -g 65532 /var/lib/kubeporter /run/kubeporter
ARG VERSION=0.1.0
LABEL org.opencontainers.image.title="kubeporter" \
      org.opencontainers.image.description="A Kubernetes sidecar that serves fresh credentials and port-forward tunnels over a unix socket" \
      org.opencontainers.image.version="${VERSION}"
ENV HOME=/home/kubeporter KUBEPORTER_DIR=/run/kubeporter KUBEPORTER_STATE_DIR=/var/lib/kubeporter
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/kubeporter"]
CMD ["serve"]

FROM ${BASE_IMAGE} AS slim
COPY --from=build /out/slim/ /
COPY --from=build --chown=65532:65532 /out/empty/ /var/lib/kubeporter/
COPY --from=build --chown=65532:65532 /out/empty/ /run/kubeporter/
ARG VERSION=0.1.0
LABEL org.opencontainers.image.title="kubeporter" \
      org.opencontainers.image.description="A Kubernetes sidecar that serves fresh credentials and port-forward tunnels over a unix socket" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="${VERSION}"
ENV PATH=/usr/local/bin HOME=/home/kubeporter KUBEPORTER_DIR=/run/kubeporter KUBEPORTER_STATE_DIR=/var/lib/kubeporter
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/kubeporter"]
CMD ["serve"]

FROM slim AS default
COPY --from=plugins /out/plugins/ /usr/local/bin/
LABEL org.opencontainers.image.licenses="Apache-2.0 AND MIT"
