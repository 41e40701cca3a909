apiVersion: 1
providers:
  - name: toolpool
    type: file
    options:
      path: /etc/grafana/dashboards
