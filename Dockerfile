# The server and the command line, on current gRPC, for a GPU or the CPU. See docs/container.md.

ARG BASE_IMAGE=docker.io/library/debian:12-slim
ARG MICROMAMBA_IMAGE=docker.io/mambaorg/micromamba:2

FROM ${MICROMAMBA_IMAGE} AS micromamba

FROM ${BASE_IMAGE} AS build
ARG CUDA=on
ENV CUDA=${CUDA} GRPC=current
WORKDIR /src

# The tools come before the sources, so that a change to those does not install them again.
COPY --from=micromamba /bin/micromamba /usr/local/bin/
COPY scripts scripts
COPY cmake/compilers.cmake cmake/
RUN scripts/setup_system.sh \
 && apt-get install -y -qq --no-install-recommends ca-certificates patchelf \
 && python3 -m venv .venv \
 && scripts/setup_cuda.sh \
 && scripts/setup_grpc.sh \
 && scripts/setup_laszip.sh

COPY . .
ARG CUDA_ARCHITECTURES="75-real;80-real;86-real;89-real;90-real;100-real;120"
RUN --mount=type=cache,target=/root/.cache/ccache \
    CMAKE_ARGS="-DHASHERY_TESTS=OFF -DCMAKE_CUDA_ARCHITECTURES=${CUDA_ARCHITECTURES}" \
    scripts/build.sh dev hasheryd hashery \
 && scripts/stage_image.sh /stage

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title=Hashery \
      org.opencontainers.image.description="GPU hash tables and voxelization over gRPC" \
      org.opencontainers.image.licenses=Apache-2.0

COPY --from=build /stage/share/doc/hashery/packages.txt /usr/local/share/doc/hashery/
RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive xargs apt-get install -y -qq --no-install-recommends \
      ca-certificates openssl </usr/local/share/doc/hashery/packages.txt \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb \
 && groupadd --gid 7411 hashery \
 && useradd --uid 7411 --gid 7411 --home-dir /data --shell /usr/sbin/nologin hashery \
 && install -d -o 7411 -g 7411 -m 750 /data /run/hashery
COPY --from=build /stage /usr/local

# The CUDA runtime is in the program. NVIDIA's container toolkit adds the driver.
ENV HASHERY_LISTEN=0.0.0.0:7411 \
    HASHERY_METRICS_LISTEN=0.0.0.0:7412 \
    HASHERY_DATA_DIR=/data \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 7411:7411
WORKDIR /
VOLUME /data
EXPOSE 7411 7412
# The start period is for recovering large sessions, and ends at the first success.
HEALTHCHECK --interval=5s --timeout=5s --start-period=10m CMD ["/usr/local/lib/hashery/is-ready"]
ENTRYPOINT ["/usr/local/lib/hashery/container/start.sh"]
