# Build from the root of a clone: docker build -f docker/Dockerfile -t batchline .

# Any image whose python3 is 3.11 or later and has venv.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
USER 0
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv==0.14.0
ENV PATH=${PATH}:/opt/uv/bin UV_PROJECT_ENVIRONMENT=/opt/batchline UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /source

# Provider extras, with spaces between them: qnn, openvino, webgpu.
ARG EXTRAS=""
# "locked", "base" for the base image's own ONNX Runtime, or a requirement to install in its place.
ARG RUNTIME=locked
COPY pyproject.toml uv.lock ./
# The base image's packages stay visible, since vendors ship VART and their providers that way.
RUN uv venv --python python3 --system-site-packages /opt/batchline \
    && set -- \
    && for extra in ${EXTRAS}; do set -- "$@" --extra "${extra}"; done \
    && if [ "${RUNTIME}" != locked ]; then set -- "$@" --no-install-package onnxruntime; fi \
    && uv sync --locked --no-dev --no-install-project "$@" \
    && case "${RUNTIME}" in locked | base) ;; *) uv pip install --python /opt/batchline "${RUNTIME}" ;; esac

COPY . .
RUN uv pip install --python /opt/batchline --no-deps .

FROM ${BASE_IMAGE}
USER 0
# Group 0 can write too, for platforms that choose the user themselves.
RUN mkdir -p /models && install -d -o 10001 -g 0 -m 0775 /cache
COPY --from=build /opt/batchline /opt/batchline
COPY --chmod=0644 docker/healthcheck.py /opt/healthcheck.py

# Compiled models and the hub's downloads both follow XDG_CACHE_HOME.
# The metrics port asks for no client certificate, so the health check can always use it.
ENV PATH=/opt/batchline/bin:${PATH} \
    HOME=/tmp \
    XDG_CACHE_HOME=/cache \
    BATCHLINE_HOST=0.0.0.0 \
    BATCHLINE_METRICS_PORT=8002 \
    ORT_DISABLE_TELEMETRY=1 \
    HF_HUB_DISABLE_TELEMETRY=1
USER 10001:10001
# All that is written to. As volumes, they stay writable under a read-only root.
VOLUME ["/cache", "/tmp"]
EXPOSE 8000 8001 8002

# The start period outlasts --load-timeout-seconds, and ends with the first success.
HEALTHCHECK --interval=10s --timeout=10s --start-period=40m CMD ["python", "/opt/healthcheck.py"]
# No shell stands between the server and its signals.
ENTRYPOINT ["batchline"]
CMD ["serve", "/models"]
