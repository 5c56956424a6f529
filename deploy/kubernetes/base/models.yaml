apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fivesight-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 3Gi } # SigLIP's download of 813 MB is converted in this volume
