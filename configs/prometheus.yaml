# From Prometheus to a page. docs/guides/service-metrics.md walks through it.
#   export PROMETHEUS_URL=http://localhost:9090 ALERTMANAGER_URL=http://localhost:9093
#   isoline backtest configs/prometheus.yaml    # how many pages the history would have given
#   isoline watch configs/prometheus.yaml       # learn from the history, then page
source:
  prometheus:
    url: ${PROMETHEUS_URL}
    # Each label set gets a model. Every Prometheus has this metric: put your own query in its place.
    query: scrape_duration_seconds
    step: 1m
    history: 14d
output:
  path: out
  alertmanager:
    url: ${ALERTMANAGER_URL}
