# Jaeger, for looking at traces. Untested: this file has not been run under Docker.
#
#   docker compose -f config/jaeger.compose.yaml up -d
#   export OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://127.0.0.1:4318/v1/traces
#   regie run config/demo.toml config/tasks.csv --limit 20
#
# Then open http://127.0.0.1:16686. Traces are kept in memory.

services:
  jaeger:
    image: jaegertracing/jaeger:2.10.0
    ports:
      - 127.0.0.1:16686:16686 # the UI
      - 127.0.0.1:4318:4318 # OTLP over HTTP
