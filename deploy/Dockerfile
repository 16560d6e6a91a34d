# From the repository's root:
#   docker build -f deploy/Dockerfile -t coen:0.1.0 .
# That installs torch's default build, which runs on a GPU and on a CPU. For a smaller, CPU-only
# image, add --build-arg TORCH_INDEX=<the CPU index in PyTorch's install guide>.
FROM python:3.14-slim-trixie

ARG TORCH_INDEX

# KubeRay's probes call wget.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 coen \
    && install --directory --owner coen /store

COPY pyproject.toml README.md /source/
COPY coen /source/coen
COPY serving /source/serving
COPY clients /source/clients
# The linter takes the index option for a package with no version.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} \
        "torch==2.16.*" "torchvision==0.29.*" \
    && pip install --no-cache-dir /source

USER 1000
WORKDIR /home/coen
# Without this file, Ray asks cloud metadata addresses where it is running.
RUN echo "{}" > ray_bootstrap_config.yaml
ENV COEN_STORE=/store \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=coen_serving.proxy.middleware \
    RAY_worker_niceness=0 \
    GOMP_SPINCOUNT=2000

VOLUME /store
EXPOSE 8000
CMD ["coen", "serve", "--host", "0.0.0.0"]
