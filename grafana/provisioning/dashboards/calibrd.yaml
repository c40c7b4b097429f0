apiVersion: 1
providers:
  - name: calibrd
    folder: calibrd
    type: file
    options:
      path: /var/lib/grafana/dashboards
