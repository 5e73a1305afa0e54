apiVersion: 1
providers:
  - {name: fedra, type: file, options: {path: /etc/grafana/dashboards}}
