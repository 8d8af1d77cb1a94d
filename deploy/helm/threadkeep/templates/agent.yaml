{{- if .Values.agent.enabled }}
{{- $server := include "threadkeep.name" . }}
{{- $name := printf "%s-agent" $server }}
{{- $labels := include "threadkeep.labels" (list . "agent") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  replicas: {{ .Values.agent.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "threadkeep.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.graceSeconds 15 }}
      # Kubernetes stops a container that is listed here only after the others have exited. So the
      # agent keeps working for as long as the sidecar lets its runs finish.
      initContainers:
        - name: agent
          restartPolicy: Always
          image: {{ required "agent.image: name your agent's image" .Values.agent.image | quote }}
          {{- with .Values.agent.secret }}
          envFrom:
            - secretRef: {name: {{ . | quote }}}
          {{- end }}
          resources: {{ toJson .Values.agent.resources }}
      containers:
        - name: sidecar
          {{- include "threadkeep.container" . | nindent 10 }}
          args:
            - threadkeep
            - sidecar
            - {{ printf "--agent=http://127.0.0.1:%d%s" (int .Values.agent.port) .Values.agent.path | quote }}
            - --listen=0.0.0.0:8002
            - --server={{ $server }}-handover:50051
            - --advertise=http://$(POD_IP):8002/
            - --log-format=json
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: http, containerPort: 8002}
          livenessProbe:
            tcpSocket: {port: http}
            initialDelaySeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: 8002, targetPort: http}
---
# The sidecar trusts its callers, as the agent does.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
spec:
  podSelector:
    matchLabels: {{- $labels | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "threadkeep.labels" (list . "server") | nindent 14 }}
---
{{ include "threadkeep.disruptionBudget" (list . "agent" $name) }}
{{- end }}
