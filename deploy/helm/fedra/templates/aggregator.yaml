{{- if not .Values.mode }}
{{- fail "set mode to operator, site or trial" }}
{{- end }}
{{- if ne .Values.mode "site" }}
{{- $settings := dict "address" (include "fedra.address" .) "defense" (printf "%s-defense:7001" .Release.Name) }}
{{- if eq .Values.mode "trial" }}
{{- $_ := set $settings "auto_release" true }}
{{- $_ := set $settings "first_run" (dict "rounds" .Values.trial.rounds "quorum" .Values.trial.sites) }}
{{- end }}
{{- $party := dict "root" . "kind" "aggregator" "name" "aggregator" "port" 8443 "settings" $settings }}
{{ include "fedra.serviceAccount" $party }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fedra.metadata" $party | nindent 2 }}
  annotations: {{ toJson .Values.aggregator.service.annotations }}
spec:
  type: {{ .Values.aggregator.service.type }}
  selector: {{- include "fedra.selector" $party | nindent 4 }}
  ports:
    - {name: tls, port: {{ .Values.aggregator.service.port }}, targetPort: grpc}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "fedra.metadata" $party | nindent 2 }}
spec:
  {{- include "fedra.stateful" $party | nindent 2 }}
  template:
    metadata:
      labels: {{- include "fedra.selector" $party | nindent 8 }}
    spec:
      {{- include "fedra.pod" $party | nindent 6 }}
      containers:
        - {{ include "fedra.service" $party | indent 10 | trim }}
          {{- if .Values.aggregator.maintenance }}
          command: [sleep, infinity]
          {{- else }}
          command: [fedra, serve, aggregator]
          {{- include "fedra.probes" . | nindent 10 }}
          {{- end }}
          volumeMounts: {{- include "fedra.mounts" . | nindent 12 }}
      volumes: {{- include "fedra.volumes" $party | nindent 8 }}
{{- end }}
