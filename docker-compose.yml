# docker compose up --build --scale worker=3
# The console: the link in `docker compose logs console`
# Grafana: http://127.0.0.1:3000   Jaeger: http://127.0.0.1:16686   Prometheus: http://127.0.0.1:9090
# On Redis Cluster, with two namespaces: docker compose up --build cluster-console
name: toolpool

x-environment: &environment
  TOOLPOOL_URL: redis://:${REDIS_PASSWORD:-toolpool}@redis:6379/0
  TOOLPOOL_HISTORY: postgresql://toolpool:${POSTGRES_PASSWORD:-toolpool}@postgres/toolpool
  TOOLPOOL_ENCRYPTION_KEY: ${TOOLPOOL_ENCRYPTION_KEY:-}
  TOOLPOOL_STORE: s3://results
  AWS_ENDPOINT_URL: http://store:9000
  AWS_ALLOW_HTTP: "true"
  AWS_ACCESS_KEY_ID: toolpool
  AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:-toolpool}
  OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
  OTEL_METRICS_EXPORTER: none # Prometheus scrapes the workers.

x-app: &app
  build: .
  init: true
  environment: *environment

x-worker: &worker
  <<: *app
  restart: unless-stopped
  stop_grace_period: 50s # The drain's 30 s, and time to close.
  depends_on:
    redis: { condition: service_healthy }
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz', timeout=4)"]
    interval: 5s
    timeout: 5s
    start_period: 30s

x-on-cluster: &on-cluster
  TOOLPOOL_URL: redis://:${REDIS_PASSWORD:-toolpool}@cluster:7001
  TOOLPOOL_ENCRYPTION_KEY: ${TOOLPOOL_ENCRYPTION_KEY:-}

x-checks: &checks
  interval: 5s
  timeout: 3s
  retries: 12

services:
  redis:
    image: redis:8.2.2-alpine
    command: >-
      redis-server --bind 0.0.0.0 --port 6379 --requirepass ${REDIS_PASSWORD:-toolpool}
      --appendonly yes --appendfsync always --maxmemory 512mb --maxmemory-policy noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-toolpool}
    restart: unless-stopped
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, "redis-cli -h 127.0.0.1 -p 6379 ping | grep -q PONG"]

  # Workers wait for neither of these two: calls go on without them.
  postgres:
    image: postgres:17.6-alpine
    environment:
      POSTGRES_USER: toolpool
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-toolpool}
    restart: unless-stopped
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *checks
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, toolpool]

  store:
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    entrypoint: [sh, -c, "mkdir -p /data/results && exec minio server --quiet /data"]
    environment:
      MINIO_ROOT_USER: toolpool
      MINIO_ROOT_PASSWORD: ${STORE_PASSWORD:-toolpool}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    restart: unless-stopped
    volumes: ["store:/data"]
    healthcheck:
      <<: *checks
      test: [CMD, mc, ready, local]

  worker:
    <<: *worker
    command: toolpool worker tools --queues tools --concurrency 100 --http 0.0.0.0:9464

  payments-worker:
    <<: *worker
    command: toolpool worker tools --queues payments --concurrency 20 --http 0.0.0.0:9464

  # The HTTP API and the console. Without TOOLPOOL_TOKEN, it prints a link with a random token.
  console:
    <<: *app
    command: toolpool serve --http 0.0.0.0:8080 --trace-url http://127.0.0.1:16686/trace/{trace_id}
    environment:
      <<: *environment
      TOOLPOOL_TOKEN: ${TOOLPOOL_TOKEN:-}
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      redis: { condition: service_healthy }
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz', timeout=2)"]

  sender:
    <<: *app
    command: python send.py --turns ${TURNS:-60}
    depends_on:
      worker: { condition: service_healthy }
      payments-worker: { condition: service_healthy }
      collector: { condition: service_started }
    healthcheck: { disable: true }

  # It has no health check, because its image holds no program that could run one.
  collector:
    image: otel/opentelemetry-collector:0.136.0
    command: --config=/etc/otelcol/config.yaml
    restart: unless-stopped
    ports: ["127.0.0.1:4318:4318"]
    volumes: ["./deploy/collector.yml:/etc/otelcol/config.yaml:ro"]
    depends_on: [jaeger]

  jaeger:
    image: jaegertracing/jaeger:2.11.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:16686/"]

  prometheus:
    image: prom/prometheus:v3.5.0
    command: --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus --web.listen-address=0.0.0.0:9090
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/toolpool.json
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:3000/api/health"]

  cluster:
    profiles: [cluster]
    image: redis:8.2.2-alpine
    init: true
    command: sh /redis-cluster.sh 0.0.0.0 cluster 7001 7002 7003 7004 7005 7006
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-toolpool}
    restart: unless-stopped
    volumes: ["cluster:/data", "./deploy/redis-cluster.sh:/redis-cluster.sh:ro"]
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, "redis-cli -h 127.0.0.1 -p 7001 cluster info | grep -q cluster_state:ok"]

  cluster-worker:
    <<: *worker
    profiles: [cluster]
    command: toolpool worker tools --namespaces east,west --concurrency 100 --http 0.0.0.0:9464
    environment: *on-cluster
    depends_on:
      cluster: { condition: service_healthy }

  cluster-console:
    <<: *app
    profiles: [cluster]
    command: toolpool serve --namespaces east,west --http 0.0.0.0:8081
    environment:
      <<: *on-cluster
      TOOLPOOL_TOKEN: ${TOOLPOOL_TOKEN:-}
    restart: unless-stopped
    ports: ["127.0.0.1:8081:8081"]
    depends_on:
      cluster-worker: { condition: service_healthy }
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8081/healthz', timeout=2)"]

volumes:
  cluster:
  redis:
  postgres:
  store:
  prometheus:
