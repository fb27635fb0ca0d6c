# From the root of the checkout:
#   docker build -f deploy/Dockerfile -t distrib:cpu .
#   docker build -f deploy/Dockerfile -t distrib:cuda12 --build-arg EXTRAS=cuda12 .
FROM python:3.11-slim-bookworm

# KubeRay's health probes call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*

# cuda12 or cuda13 bring NVRTC as a wheel, so the host supplies only the driver.
# Give several with commas, as in EXTRAS=cuda12,tensorboard,video.
ARG EXTRAS=""
COPY . /src
RUN pip install --no-cache-dir "/src${EXTRAS:+[$EXTRAS]}" && rm -rf /src

RUN useradd --create-home --uid 1000 distrib
USER 1000
WORKDIR /home/distrib

# A Ray head asks cloud metadata services who hosts it unless this file exists, and sends one report
# even with usage statistics off. That one goes to a closed local port.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

CMD ["distrib", "--help"]
