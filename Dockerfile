# The driver and the filesystem tools that it runs or advises, with no shell or package manager.
# Builds for amd64 and arm64: docker buildx build --platform linux/amd64,linux/arm64 .

# The binary is linked against BUILD_BASE's C library and runs with TOOLS_BASE's, which must not be older.
ARG BUILD_BASE=docker.io/library/rust:1.95-bookworm
ARG TOOLS_BASE=docker.io/library/debian:bookworm-slim
# To skip compiling, set BINARY to an image that contains /zonal-csi.
ARG BINARY=compiled

# This stage cross-compiles, because compiling under emulation would take hours.
FROM --platform=$BUILDPLATFORM ${BUILD_BASE} AS compiled
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/cache,id=zonal-csi-${TARGETARCH} deploy/compile "$TARGETARCH" /cache

FROM ${BINARY} AS binary

FROM ${TOOLS_BASE} AS tools
RUN apt-get update \
    && apt-get install -y --no-install-recommends btrfs-progs ca-certificates e2fsprogs util-linux xfsprogs
COPY deploy/collect-tools /
RUN /collect-tools /rootfs

FROM tools AS assembled
# An image that BINARY names need not have the notices.
COPY --from=binary /zonal-csi* /rootfs/usr/share/doc/zonal-csi/
COPY LICENSE /rootfs/usr/share/doc/zonal-csi/
RUN mv /rootfs/usr/share/doc/zonal-csi/zonal-csi /rootfs/bin/

FROM scratch
COPY --from=assembled /rootfs /
LABEL org.opencontainers.image.title="zonal-csi" \
      org.opencontainers.image.description="A CSI driver for Amazon EBS" \
      org.opencontainers.image.licenses="Apache-2.0"
ENV PATH=/bin
# The controller runs as this user. The node plugin's manifests override it with root.
USER 65532:65532
ENTRYPOINT ["/bin/zonal-csi"]
