{{- define "threadkeep.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* Takes a list of the root context and a component. */}}
{{- define "threadkeep.labels" -}}
app.kubernetes.io/name: threadkeep
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* What each container of our image has. */}}
{{- define "threadkeep.container" -}}
image: {{ required "image: name the image that you built from the Dockerfile" .Values.image | quote }}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault
volumeMounts:
  - {name: data, mountPath: /data}
  - {name: tmp, mountPath: /tmp}
{{- end }}

{{- define "threadkeep.pod" -}}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
automountServiceAccountToken: false
# A Service's own variables could be taken for options, as both begin with THREADKEEP_.
enableServiceLinks: false
securityContext:
  fsGroup: 10001
volumes:
  - {name: data, emptyDir: {}}
  - {name: tmp, emptyDir: {}}
{{- end }}

{{- define "threadkeep.secret" -}}
{{ required "secret: name a Secret that has THREADKEEP_DATABASE" .Values.secret }}
{{- end }}

{{- define "threadkeep.env" -}}
{{- $defaults := dict "THREADKEEP_MIGRATE" "false" "THREADKEEP_LOG_FORMAT" "json" }}
{{- if .Values.agent.enabled }}
{{- $_ := set $defaults "THREADKEEP_AGENT" (printf "http://%s-agent:8002/" (include "threadkeep.name" .)) }}
{{- end }}
{{- range $name, $value := mergeOverwrite $defaults .Values.env }}
- {name: {{ $name | quote }}, value: {{ $value | toString | quote }}}
{{- end }}
{{- end }}

{{/* Takes a list of the root context, a component and a name. */}}
{{- define "threadkeep.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ last . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "threadkeep.labels" (initial .) | nindent 6 }}
{{- end }}
