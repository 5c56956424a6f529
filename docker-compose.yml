# docker compose up           one server, on 127.0.0.1:8000
# docker compose up gpu       the same on an NVIDIA GPU, on 127.0.0.1:8001
# docker compose up proxy     two replicas and PostgreSQL behind nginx, on 127.0.0.1:8080; set POSTGRES_PASSWORD first

# A variable with no value is taken from your shell or from .env, and stays unset if neither has it.
x-settings: &settings
  FIVESIGHT_API_KEY:
  FIVESIGHT_DATABASE_URL:
  FIVESIGHT_FACE_PACK:
  FIVESIGHT_WORKERS:
  FIVESIGHT_DEVICE:
  FIVESIGHT_DIGITS_MODEL:
  FIVESIGHT_READER_MODEL:
  FIVESIGHT_PHOTOS_MODEL:
  FIVESIGHT_FACES_MODEL:
  FIVESIGHT_USE_CLASS_NAMES:
  FIVESIGHT_MAX_REQUEST_BYTES:
  FIVESIGHT_MAX_PIXELS:
  FIVESIGHT_MAX_BATCH:
  FIVESIGHT_MAX_PAGES:
  FIVESIGHT_MAX_HELD_BYTES:
  FIVESIGHT_MAX_QUEUE_SECONDS:
  FIVESIGHT_UPLOAD_STALL_SECONDS:
  FIVESIGHT_LOG_REQUESTS:
  HF_HUB_OFFLINE:
  HF_ENDPOINT:
  HF_TOKEN:
  HF_HUB_ETAG_TIMEOUT:
  HF_HUB_DOWNLOAD_TIMEOUT:

x-server: &server
  build: &build { context: ., target: cpu, args: [HF_HUB_OFFLINE, HF_ENDPOINT] }
  volumes: [data:/data]
  environment: *settings
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: ${MEMORY_LIMIT:-2g}
  stop_grace_period: 30s
  restart: unless-stopped
  logging: { driver: local }

services:
  fivesight:
    <<: *server
    ports: ["127.0.0.1:8000:8000"]

  gpu:
    <<: *server
    profiles: [gpu]
    build: { <<: *build, target: cuda }
    environment:
      <<: *settings
      FIVESIGHT_DEVICE: ${FIVESIGHT_DEVICE:-cuda}
    mem_limit: ${MEMORY_LIMIT:-6g}
    ports: ["127.0.0.1:8001:8000"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  replica:
    <<: *server
    profiles: [replicas]
    deploy: { replicas: 2 }
    environment:
      <<: *settings
      FIVESIGHT_DATABASE_URL: postgresql://fivesight@postgres/fivesight
      PGPASSWORD: ${POSTGRES_PASSWORD:-}
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    profiles: [replicas]
    image: postgres:18 # before you change the major version, see docs/upgrading.md
    # With no password the image refuses to make a database. Demanding it here would also stop the single server.
    environment: [POSTGRES_USER=fivesight, "POSTGRES_PASSWORD=${POSTGRES_PASSWORD:-}"]
    volumes: [postgres:/var/lib/postgresql]
    healthcheck: { test: [CMD, pg_isready, -h, 127.0.0.1, -U, fivesight], interval: 3s, retries: 20 }
    restart: unless-stopped

  proxy:
    profiles: [replicas]
    image: nginxinc/nginx-unprivileged:1.30
    ports: ["127.0.0.1:8080:8080"]
    volumes: [./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro]
    read_only: true
    tmpfs: [/tmp]
    depends_on:
      replica: { condition: service_healthy }
    restart: unless-stopped

volumes:
  data:
  postgres:
