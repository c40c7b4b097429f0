# Needs POSTGRES_PASSWORD, GRAFANA_PASSWORD and the three CALIBRD_*_KEY variables: see docs/how-to/postgresql.md.
x-calibrd: &calibrd
  build: .
  restart: unless-stopped
  init: true
  stop_grace_period: 30s
  depends_on:
    postgres:
      condition: service_healthy

x-database: &database
  CALIBRD_DATABASE_URL: postgresql://calibrd@postgres/calibrd
  # Apart from the URL, so that any character may be in it.
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}

services:
  postgres:
    image: postgres:17.6-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: calibrd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "calibrd"]
      interval: 2s
      retries: 30

  api:
    <<: *calibrd
    command: ["serve", "--host", "0.0.0.0", "--workers", "2", "--no-jobs"]
    environment:
      <<: *database
      CALIBRD_API_KEYS: admin:${CALIBRD_ADMIN_KEY:?set CALIBRD_ADMIN_KEY},serve:${CALIBRD_SERVE_KEY:?set CALIBRD_SERVE_KEY},read:${CALIBRD_READ_KEY:?set CALIBRD_READ_KEY}
    ports:
      - 127.0.0.1:8000:8000

  worker:
    <<: *calibrd
    command: ["worker"]
    environment: *database
    deploy:
      replicas: 2
    healthcheck:
      disable: true # a worker has no port; the others take over from one that stops beating

  grafana:
    image: grafana/grafana:13.3.1
    restart: unless-stopped
    depends_on:
      - api
    environment:
      CALIBRD_READ_KEY: ${CALIBRD_READ_KEY:?set CALIBRD_READ_KEY}
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set GRAFANA_PASSWORD}
      GF_PLUGINS_PREINSTALL_SYNC: yesoreyeram-infinity-datasource@3.11.1
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports:
      - 127.0.0.1:3000:3000

volumes:
  postgres:
  grafana:
