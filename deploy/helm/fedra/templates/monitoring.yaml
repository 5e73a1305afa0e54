{{- $party := dict "root" . "kind" "metrics" "name" "metrics" -}}
# Apart from the aggregator's Service, so that exposing that one does not expose /metrics.
apiVersion: v1
kind: Service
metadata: {{- include "fedra.metadata" $party | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "fedra.release" . | nindent 4 }}
  ports:
    - {name: http, port: 9400, targetPort: http}
{{- $metadata := include "fedra.metadata" $party | fromYaml | merge (dict "labels" (deepCopy .Values.monitoring.labels)) }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "fedra.selector" $party | nindent 6 }}
  endpoints:
    - port: http
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: job
          replacement: fedra-$1
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- toYaml $metadata | nindent 2 }}
spec: {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}
