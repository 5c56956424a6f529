apiVersion: apps/v1
kind: Deployment
metadata:
  name: fivesight
spec:
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    spec:
      automountServiceAccountToken: false
      # Or the Service would set FIVESIGHT_PORT to an address.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: fivesight }
      containers:
        - name: fivesight
          image: fivesight
          ports: [{ name: http, containerPort: 8000 }]
          env: # add any other FIVESIGHT_* or HF_* setting here
            - name: FIVESIGHT_API_KEY
              valueFrom: { secretKeyRef: { name: fivesight, key: api-key } }
            - name: FIVESIGHT_DATABASE_URL
              valueFrom: { secretKeyRef: { name: fivesight, key: database-url } }
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { cpu: "2", memory: 2Gi } # the number of workers follows the CPU limit
          startupProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 5
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            timeoutSeconds: 3
          lifecycle:
            preStop: { sleep: { seconds: 5 } } # lets the Service stop sending here before the port closes
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: home, mountPath: /data }
            - { name: models, mountPath: /data/models } # writable: the first pod to need a model downloads it
      volumes:
        - { name: home, emptyDir: {} }
        - name: models
          persistentVolumeClaim: { claimName: fivesight-models }
