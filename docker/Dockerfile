# From the repository's root:
#   docker build -f docker/Dockerfile -t bayes-ucbdqn .
#   docker build -f docker/Dockerfile -t bayes-ucbdqn:cuda --build-arg TORCH_INDEX=https://pypi.org/simple .
# PyPI's torch brings its own CUDA libraries, so both images have the same base.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

ENV PATH=/opt/venv/bin:$PATH
ARG PIP_NO_CACHE_DIR=1
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu

# torch has a layer of its own, which a change to the source does not rebuild.
COPY constraints.txt /opt/source/
RUN python3 -m venv /opt/venv \
    && pip install --no-deps --constraint /opt/source/constraints.txt --index-url "$TORCH_INDEX" torch \
    && pip install --constraint /opt/source/constraints.txt torch

COPY . /opt/source/
ARG EXTRAS=video
RUN pip install --constraint /opt/source/constraints.txt "/opt/source[$EXTRAS]" \
    && useradd --uid 1000 --user-group researcher \
    && install --directory --owner researcher --group researcher /workspace

# Caches go where any user can write, since `--user` may name one that the image does not know.
ENV HOME=/tmp USER=researcher NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
WORKDIR /workspace
ENTRYPOINT ["bayes-ucbdqn"]
CMD ["--help"]
