# NATS, three workers and Jaeger, for the demo job. Untested: this file has not been run under Docker.
#
#   docker compose -f config/cluster.compose.yaml up -d --build
#   regie run config/demo.toml config/tasks.csv -o results.jsonl --cluster nats://127.0.0.1:4222
#
# Then open http://127.0.0.1:16686 for the traces. This NATS asks for no password, so keep it on loopback.

include:
  - jaeger.compose.yaml

services:
  nats:
    image: nats:2.10
    command: [--jetstream, --store_dir, /data]
    ports:
      - 127.0.0.1:4222:4222
    volumes:
      - nats:/data

  worker:
    build: ..
    command: [worker, /config/demo.toml, --cluster, "nats://nats:4222"]
    environment:
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://jaeger:4318/v1/traces
    volumes:
      - .:/config:ro
    depends_on: [nats, jaeger]
    # A worker exits when a run ends, and the next run needs one.
    restart: unless-stopped
    # Longer than the job's `grace`.
    stop_grace_period: 30s
    deploy:
      replicas: 3

volumes:
  nats:
