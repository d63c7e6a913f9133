# Two replicas behind HAProxy, on one PostgreSQL. docs/guides/operate-a-hub.md has the steps.
name: tieline

x-hub: &hub
  image: ${TIELINE_IMAGE:-localhost/tieline}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 20s
  environment:
    TIELINE_DATABASE_URL: postgres://tieline@postgres/tieline
    TIELINE_HOME: /tmp
    TIELINE_OIDC_SECRET: ${TIELINE_OIDC_SECRET:-}
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in deploy/.env}
  tmpfs: ["/tmp:mode=1777"]
  volumes: ["./config.toml:/tmp/config.toml:ro,z"]
  depends_on:
    postgres: { condition: service_healthy }

services:
  hub-1: *hub
  hub-2: *hub

  balancer:
    image: haproxy:lts
    restart: unless-stopped
    # Plain HTTP, for the proxy or tunnel that has your certificate.
    ports: ["127.0.0.1:8790:8790"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro,z"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tieline
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in deploy/.env}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tieline]
      interval: 2s
      retries: 30
    volumes: ["data:/var/lib/postgresql/data"]

volumes:
  data:
