name: eigenstream

x-eigenstream: &eigenstream
  build: .
  read_only: true
  restart: unless-stopped
  stop_grace_period: 35s
  environment:
    EIGENSTREAM_REDIS: redis://redis:6379/0
    EIGENSTREAM_API_KEY: ${EIGENSTREAM_API_KEY:?set it, for example to the output of openssl rand -hex 32}
    EIGENSTREAM_READ_ONLY_KEY: ${EIGENSTREAM_READ_ONLY_KEY:-}
  volumes:
    - models:/data
  depends_on:
    redis:
      condition: service_healthy

services:
  redis:
    image: redis:7.4-alpine
    # With anything less than an fsync for every write, acknowledged writes can be lost.
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction, --save, ""]
    restart: unless-stopped
    volumes:
      - log:/data
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      retries: 60

  api:
    <<: *eigenstream
    command: [api]
    ports:
      - 127.0.0.1:8000:8000

  worker:
    <<: *eigenstream
    command: [worker, --metrics-port, "9100"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9100/healthz')"]

volumes:
  log:
  models:
