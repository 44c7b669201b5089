# One image for the client, the scheduler and the workers. From the repository's root:
#     docker build -f deploy/Dockerfile -t tiledroads .
FROM python:3.11-slim-bookworm AS build

WORKDIR /source
COPY . .
RUN python -m venv /opt/tiledroads \
    && /opt/tiledroads/bin/pip install --no-cache-dir -c constraints.txt '.[cluster,s3,stac]'

FROM python:3.11-slim-bookworm

# The GDAL in rasterio's wheel links to the system's libexpat, which the slim image lacks.
# Debian keeps only the newest version of a package, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 tiledroads \
    && useradd --uid 10001 --gid 10001 --no-log-init --create-home tiledroads
COPY --from=build /opt/tiledroads /opt/tiledroads

ENV PATH=/opt/tiledroads/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    ORT_DISABLE_TELEMETRY=1

# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /home/tiledroads

# A missing system library fails the build, not the first job.
RUN python -c "import cv2, distributed, onnxruntime, pyogrio, pyproj, pystac_client, rasterio, s3fs, shapely"

CMD ["tiledroads", "--help"]
