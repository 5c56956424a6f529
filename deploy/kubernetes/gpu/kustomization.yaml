apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - { name: ".*", newTag: 0.2.0-cuda } # whatever name the base gives it
patches:
  # Each replica takes a whole GPU, and its CPU use says little about its load. So their number is set by hand.
  - patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata:
        name: fivesight
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: fivesight
      spec:
        replicas: 1
        strategy:
          rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } # there may be no spare GPU to surge onto
        template:
          spec:
            tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
            containers:
              - name: fivesight
                resources:
                  requests: { memory: 4Gi }
                  limits: { memory: 6Gi, nvidia.com/gpu: 1 }
