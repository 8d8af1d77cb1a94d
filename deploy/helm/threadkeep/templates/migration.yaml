apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "threadkeep.name" . }}-migration
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- include "threadkeep.labels" (list . "migration") | nindent 8 }}
    spec:
      {{- include "threadkeep.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: migration
          {{- include "threadkeep.container" . | nindent 10 }}
          args: [threadkeep, migrate]
          envFrom:
            - secretRef:
                name: {{ .Values.migration.secret | default (include "threadkeep.secret" .) | quote }}
          env: {{- include "threadkeep.env" . | nindent 12 }}
