apiVersion: 1
datasources:
  - name: Prometheus
    uid: distrib-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    isDefault: true
    jsonData:
      timeInterval: 1s  # the scrape interval
