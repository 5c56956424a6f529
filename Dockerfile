# Any Debian-like image with python3 (3.14) and its venv module will do as the base.
ARG BASE_IMAGE=python:3.14-slim

FROM ${BASE_IMAGE} AS build
ENV PATH=/opt/fivesight/bin:$PATH PIP_NO_CACHE_DIR=1
RUN apt-get update && apt-get install -y --no-install-recommends binutils && rm -rf /var/lib/apt/lists
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY LICENSES LICENSES
COPY app app
COPY training training
COPY models models
RUN python3 -m venv /opt/fivesight && pip install --constraint constraints.txt .
ARG HF_HUB_OFFLINE
ARG HF_ENDPOINT
RUN FIVESIGHT_HOME=/opt/fivesight/share fivesight pull || echo "The server will fetch what is missing from the image."
# The embedder joins the shipped models, since a volume hides or replaces the home folder's.
WORKDIR /opt/fivesight
RUN mkdir -p share/models && chmod -R a+rX share && \
    cp -a share/models/. lib/python3*/site-packages/fivesight_models && rm -r share/models

FROM build AS build-cpu
COPY deploy/slim-down.sh /source/
RUN sh /source/slim-down.sh /opt/fivesight

FROM build AS build-cuda
RUN fivesight install-cuda

FROM ${BASE_IMAGE} AS runtime
RUN install -d -o 10001 -g 10001 /data /data/models
# Only metrics and locks go to the temporary folder. It is in memory, so /data is all that needs to be writable.
ENV PATH=/opt/fivesight/bin:$PATH FIVESIGHT_HOME=/data FIVESIGHT_HOST=0.0.0.0 TMPDIR=/dev/shm HF_HOME=/data/.hub
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=3s --start-period=30s \
    CMD ["python3", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.getenv('FIVESIGHT_PORT', 8000))); c.request('GET', '/health/ready'); assert c.getresponse().status == 200"]
CMD ["fivesight", "serve"]

FROM runtime AS cuda
COPY --from=build-cuda /opt/fivesight /opt/fivesight
ENV FIVESIGHT_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS cpu
COPY --from=build-cpu /opt/fivesight /opt/fivesight
