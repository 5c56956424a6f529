apiVersion: v1
kind: Service
metadata:
  name: fivesight
spec:
  ports: [{ name: http, port: 80, targetPort: http }]
