{{- $trial := eq .Values.mode "trial" }}
{{- $claim := ternary "" .Values.site.dataClaim $trial }}
{{- range $suffix := include "fedra.siteSuffixes" . | fromJsonArray }}
{{- $service := printf "%s-site%s" $.Release.Name $suffix }}
{{- $settings := dict "extractor" (printf "%s-extractor%s:7002" $.Release.Name $suffix) }}
{{- $_ := set $settings "other_names" (list $service (printf "%s.%s.svc" $service $.Release.Namespace)) }}
{{- $party := dict "root" $ "kind" "site" "name" (print "site" $suffix) "port" 7003 "settings" $settings }}
---
{{ include "fedra.serviceAccount" $party }}
---
apiVersion: v1
kind: Service
metadata: {{- include "fedra.metadata" $party | nindent 2 }}
spec:
  selector: {{- include "fedra.selector" $party | nindent 4 }}
  ports:
    - {name: tls, port: 7003, targetPort: grpc}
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
      {{- if not $claim }}
      initContainers:
        - name: data
          {{- include "fedra.container" $party | nindent 10 }}
          {{- if $trial }}
          command: [python, -m, fedra.testbed.containers.kubernetes, site-data, /var/lib/fedra, {{ $party.name }}]
          env: {{- include "fedra.trialChoices" $ | trim | nindent 12 }}
          {{- else }}
          command: [mkdir, -p, /var/lib/fedra/data]
          {{- end }}
          resources: {{ toJson $.Values.site.resources }}
          volumeMounts: {{- include "fedra.mounts" $ | nindent 12 }}
      {{- end }}
      containers:
        - {{ include "fedra.service" $party | indent 10 | trim }}
          {{- if $.Values.site.maintenance }}
          command: [sleep, infinity]
          {{- else if $trial }}
          command: [python, -m, fedra.testbed.entrypoint, site, /var/lib/fedra]
          {{- else }}
          command: [fedra, serve, site]
          {{- end }}
          {{- if not $.Values.site.maintenance }}
          {{- include "fedra.probes" $ | nindent 10 }}
          {{- end }}
          volumeMounts:
            {{- include "fedra.mounts" $ | nindent 12 }}
            {{- if $claim }}
            - {name: data, mountPath: /var/lib/fedra/data, readOnly: true}
            {{- end }}
      volumes:
        {{- include "fedra.volumes" $party | nindent 8 }}
        {{- if $claim }}
        - {name: data, persistentVolumeClaim: {claimName: {{ $claim }}, readOnly: true}}
        {{- end }}
{{- end }}
