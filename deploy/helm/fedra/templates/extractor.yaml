{{- $autoscaling := .Values.extractor.autoscaling }}
{{- range $suffix := include "fedra.siteSuffixes" . | fromJsonArray }}
{{- $party := dict "root" $ "kind" "extractor" "name" (print "extractor" $suffix) "port" 7002 "settings" dict }}
---
{{ include "fedra.serviceAccount" $party }}
---
apiVersion: v1
kind: Service
metadata: {{- include "fedra.metadata" $party | nindent 2 }}
spec:
  # Headless, so that the site sees each replica and spreads its calls over them.
  clusterIP: None
  selector: {{- include "fedra.selector" $party | nindent 4 }}
  ports:
    - {name: tls, port: 7002, targetPort: grpc}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fedra.metadata" $party | nindent 2 }}
spec:
  {{- if not $autoscaling.enabled }}
  replicas: {{ $.Values.extractor.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "fedra.selector" $party | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fedra.selector" $party | nindent 8 }}
    spec:
      {{- include "fedra.pod" $party | nindent 6 }}
      containers:
        - {{ include "fedra.service" $party | indent 10 | trim }}
          command: [fedra, serve, extractor]
          {{- include "fedra.probes" $ | nindent 10 }}
          volumeMounts: {{- include "fedra.mounts" $ | nindent 12 }}
      volumes:
        {{- include "fedra.volumes" $party | nindent 8 }}
        - {name: home, emptyDir: {}}
{{- if $autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "fedra.metadata" $party | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "fedra.name" $party }}}
  minReplicas: {{ $.Values.extractor.replicas }}
  maxReplicas: {{ $autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: {{ $autoscaling.cpuPercent }}}}
{{- end }}
{{- end }}
