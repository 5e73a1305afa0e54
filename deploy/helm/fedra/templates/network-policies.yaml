{{/*
One policy per party, which denies all that it does not list. It takes "party", "callers" (peers for
its gRPC port) or "open", "callee" (a party) and "ports" (on which it may dial anywhere).
*/}}
{{- define "fedra.policy" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "fedra.metadata" .party | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "fedra.selector" .party | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- if .open }}
    - ports: [{port: grpc}]
    {{- else if .callers }}
    - {from: {{ toJson .callers }}, ports: [{port: grpc}]}
    {{- end }}
    {{- with .party.root.Values.networkPolicy.metricsFrom }}
    - {from: {{ toJson . }}, ports: [{port: http}]}
    {{- end }}
  egress:
    {{- with .callee }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - {to: [{{ include "fedra.peer" . }}], ports: [{port: grpc}]}
    {{- end }}
    {{- range .ports }}
    - ports: [{port: {{ . }}}]
    {{- end }}
{{- end }}

{{- define "fedra.peer" -}}
{{ dict "podSelector" (dict "matchLabels" (include "fedra.selector" . | fromYaml)) | toJson }}
{{- end }}

{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $aggregator := dict "root" $ "kind" "aggregator" "name" "aggregator" }}
{{- if ne $.Values.mode "site" }}
{{- $defense := dict "root" $ "kind" "defense" "name" "defense" }}
{{- include "fedra.policy" (dict "party" $aggregator "open" true "callee" $defense) }}
{{- include "fedra.policy" (dict "party" $defense "callers" (include "fedra.peer" $aggregator | fromJson | list)) }}
{{- end }}
{{- if eq $.Values.mode "trial" }}
{{- include "fedra.policy" (dict "party" (dict "root" $ "kind" "operator" "name" "operator") "callee" $aggregator) }}
{{- end }}
{{- $policy := . }}
{{- range $suffix := include "fedra.siteSuffixes" $ | fromJsonArray }}
{{- $site := dict "root" $ "kind" "site" "name" (print "site" $suffix) }}
{{- $extractor := dict "root" $ "kind" "extractor" "name" (print "extractor" $suffix) }}
{{- include "fedra.policy" (dict "party" $site "callers" $policy.scansFrom "callee" $extractor "ports" $policy.uplinkPorts) }}
{{- include "fedra.policy" (dict "party" $extractor "callers" (include "fedra.peer" $site | fromJson | list)) }}
{{- end }}
{{- end }}
{{- end }}
