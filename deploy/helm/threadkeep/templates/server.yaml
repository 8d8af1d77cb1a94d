{{- $name := include "threadkeep.name" . }}
{{- $labels := include "threadkeep.labels" (list . "server") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    # An instance that is told to stop then always has a peer, and lets its runs finish.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "threadkeep.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.graceSeconds 15 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: threadkeep
          {{- include "threadkeep.container" . | nindent 10 }}
          # It ends what is left, with the text kept, before Kubernetes would kill it.
          args: [threadkeep, serve, --shutdown-grace, "{{ int .Values.graceSeconds }}s"]
          envFrom:
            - secretRef: {name: {{ include "threadkeep.secret" . | quote }}}
          env: {{- include "threadkeep.env" . | nindent 12 }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: grpc, containerPort: 50051}
          resources: {{ toJson .Values.resources }}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 1
            failureThreshold: 120
          # Not /healthz: an instance that drains, or has lost its database, must keep its runs.
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # It refuses new runs from SIGTERM on, so the Service has to drop it first.
            preStop:
              sleep: {seconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
# For sidecars. It also lists instances that have lost their database: those still answer, which
# keeps a run waiting for as long as the outage lasts.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-handover
spec:
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
{{ include "threadkeep.disruptionBudget" (list . "server" $name) }}
