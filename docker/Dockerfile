# From the repository's root:
#   docker build -f docker/Dockerfile -t fedfault .
#   docker build -f docker/Dockerfile -t fedfault:cuda --build-arg VARIANT=cuda .
# The base image must be Debian or Ubuntu, with Python 3.14.
ARG BASE_IMAGE=python:3.14-slim-trixie
ARG VARIANT=cpu

FROM ${BASE_IMAGE} AS source
RUN python3 -m venv /opt/fedfault
ENV PATH=/opt/fedfault/bin:$PATH PIP_NO_CACHE_DIR=1
COPY . /source

FROM source AS cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# XGBoost brings NVIDIA's NCCL, which it loads only to train on several GPUs.
RUN pip install --index-url "$TORCH_INDEX" 'torch>=2.13,<3' \
    && pip install /source \
    && rm -rf /opt/fedfault/lib/python3*/site-packages/nvidia*

# PyPI's torch brings CUDA's libraries, so the host needs only NVIDIA's driver and container toolkit.
FROM source AS cuda
RUN pip install /source

FROM ${VARIANT} AS installed

FROM ${BASE_IMAGE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends nginx-light \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 1000 --group 1000 /kit /demo
COPY --from=installed /opt/fedfault /opt/fedfault
ENV PATH=/opt/fedfault/bin:$PATH HOME=/tmp USER=fedfault
USER 1000:1000
WORKDIR /kit
HEALTHCHECK --interval=60s --timeout=30s --start-period=60s CMD ["fedfault", "status", "/kit"]
ENTRYPOINT ["fedfault"]
CMD ["serve", "/kit"]
