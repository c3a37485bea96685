apiVersion: 1
providers:
  - name: batchline
    type: file
    options:
      path: /etc/grafana/dashboards
