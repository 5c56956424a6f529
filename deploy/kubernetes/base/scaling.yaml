apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: fivesight
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: fivesight }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fivesight
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: fivesight }
