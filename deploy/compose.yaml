# A Dask cluster and an S3 store on one machine. See docs/deploy.md.
name: tiledroads

x-tiledroads: &tiledroads
  image: tiledroads
  # Never a stranger's image of the same name: build it from deploy/Dockerfile first.
  pull_policy: never
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - /tmp
    - ${IMAGERY:-imagery}:/imagery:ro

x-store: &store
  AWS_ACCESS_KEY_ID: ${MINIO_ROOT_USER:?set it in deploy/.env}
  AWS_SECRET_ACCESS_KEY: ${MINIO_ROOT_PASSWORD:?set it in deploy/.env}
  AWS_ENDPOINT_URL: http://minio:9000
  AWS_DEFAULT_REGION: us-east-1

services:
  # No port is published: the scheduler runs code for whoever reaches it.
  scheduler:
    <<: *tiledroads
    command: [dask, scheduler, --port=8786, --no-dashboard, "--dashboard-address=127.0.0.1:8787"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8787/health")
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  worker:
    <<: *tiledroads
    command:
      - dask
      - worker
      - tcp://scheduler:8786
      - --nthreads=1
      - --memory-limit=1800MiB
      - --no-dashboard
      - --dashboard-address=127.0.0.1:0
    environment: *store
    depends_on:
      scheduler: {condition: service_healthy}
    deploy:
      replicas: ${WORKERS:-4}
      resources:
        limits: {memory: 2g}
    restart: unless-stopped

  minio:
    # Docker Hub no longer serves MinIO.
    image: ${MINIO_IMAGE:-quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z}
    command: [server, /data, --console-address, ":9001"]
    environment:
      MINIO_ROOT_USER: ${MINIO_ROOT_USER:?set it in deploy/.env}
      MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD:?set it in deploy/.env}
      MINIO_UPDATE: "off"
    ports:
      - 127.0.0.1:9000:9000
      - 127.0.0.1:9001:9001
    volumes:
      - store:/data
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  bucket:
    <<: *tiledroads
    command: [python, -c, 'import s3fs; s3fs.S3FileSystem().makedirs("tiledroads", exist_ok=True)']
    environment: *store
    depends_on:
      minio: {condition: service_healthy}

  # Started only by `docker compose run --rm extract SOURCE... -o OUT`.
  extract:
    <<: *tiledroads
    profiles: [client]
    entrypoint: [tiledroads, extract, --scheduler, "tcp://scheduler:8786"]
    command: [--help]
    environment: *store
    depends_on:
      bucket: {condition: service_completed_successfully}
      worker: {condition: service_started}

volumes:
  store:
  # Empty: it stands in when IMAGERY names no folder.
  imagery:
