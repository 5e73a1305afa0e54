{{- if ne .Values.mode "site" }}
{{- $settings := dict "reference" "/etc/fedra/reference/reference.safetensors" }}
{{- $reference := .Values.defense.reference }}
{{- if eq .Values.mode "trial" }}
{{- $settings = merge $settings (dict "testbed" true "rule" .Values.trial.defense) }}
{{- $reference = dict }}
{{- end }}
{{- $party := dict "root" . "kind" "defense" "name" "defense" "port" 7001 "settings" $settings }}
{{ include "fedra.serviceAccount" $party }}
---
apiVersion: v1
kind: Service
metadata: {{- include "fedra.metadata" $party | nindent 2 }}
spec:
  selector: {{- include "fedra.selector" $party | nindent 4 }}
  ports:
    - {name: tls, port: 7001, targetPort: grpc}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fedra.metadata" $party | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate} # a reference set's disk may attach to only one node
  selector:
    matchLabels: {{- include "fedra.selector" $party | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fedra.selector" $party | nindent 8 }}
    spec:
      {{- include "fedra.pod" $party | nindent 6 }}
      containers:
        - {{ include "fedra.service" $party | indent 10 | trim }}
          command: [fedra, serve, defense]
          {{- include "fedra.probes" . | nindent 10 }}
          volumeMounts:
            {{- include "fedra.mounts" . | nindent 12 }}
            - {name: reference, mountPath: /etc/fedra/reference, readOnly: true}
      volumes:
        {{- include "fedra.volumes" $party | nindent 8 }}
        - {name: home, emptyDir: {}}
        - name: reference
          {{- if $reference.claim }}
          persistentVolumeClaim: {claimName: {{ $reference.claim }}, readOnly: true}
          {{- else }}
          secret: {secretName: {{ $reference.secret | default (printf "%s-reference" .Release.Name) }}, defaultMode: 0440}
          {{- end }}
{{- end }}
