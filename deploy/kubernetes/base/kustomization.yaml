apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, scaling.yaml, models.yaml]
labels:
  - pairs: { app.kubernetes.io/name: fivesight }
    includeSelectors: true
images:
  # Add newName for your registry. Each release has its own tag, because only a changed tag replaces the pods.
  - { name: fivesight, newTag: 0.2.0-cpu }
