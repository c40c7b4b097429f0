apiVersion: 1
datasources:
  - name: calibrd
    uid: calibrd
    type: yesoreyeram-infinity-datasource
    access: proxy
    url: http://api:8000
    editable: false
    jsonData:
      auth_method: bearerToken
      allowedHosts: ["http://api:8000"]
      customHealthCheckEnabled: true
      customHealthCheckUrl: /calibrators
    secureJsonData:
      # Any Grafana user can send queries of their own with this key, so it must have the role `read`.
      bearerToken: $CALIBRD_READ_KEY
