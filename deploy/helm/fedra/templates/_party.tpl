{{/*
A party is (dict "root" $ "kind" KIND "name" NAME): KIND is aggregator, defense, site, extractor or
operator, and NAME is KIND, or in a trial KIND-N for sites and extractors.
*/}}

{{- define "fedra.name" -}}
{{ .root.Release.Name }}-{{ .name }}
{{- end }}

{{- define "fedra.release" -}}
app.kubernetes.io/name: fedra
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fedra.selector" -}}
{{ include "fedra.release" .root }}
app.kubernetes.io/component: {{ .kind }}
fedra/party: {{ .name }}
{{- end }}

{{- define "fedra.metadata" -}}
name: {{ include "fedra.name" . }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "fedra.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
{{- end }}

{{/* The endings of the names of this release's sites and extractors, as a JSON list. */}}
{{- define "fedra.siteSuffixes" -}}
{{- $suffixes := ternary (list "") list (eq .Values.mode "site") }}
{{- if eq .Values.mode "trial" }}
{{- range until (int .Values.trial.sites) }}
{{- $suffixes = append $suffixes (printf "-%d" (add1 .)) }}
{{- end }}
{{- end }}
{{- toJson $suffixes }}
{{- end }}

{{/* Where sites reach the aggregator. */}}
{{- define "fedra.address" -}}
{{- if and (eq .Values.mode "trial") (not .Values.aggregator.address) -}}
{{ .Release.Name }}-aggregator.{{ .Release.Namespace }}.svc:{{ .Values.aggregator.service.port }}
{{- else -}}
{{ required "set aggregator.address to the HOST:PORT at which sites reach it" .Values.aggregator.address }}
{{- end }}
{{- end }}

{{/* What every pod has. It meets the restricted Pod Security level. */}}
{{- define "fedra.pod" -}}
serviceAccountName: {{ include "fedra.name" . }}
enableServiceLinks: false {{- /* a release named fedra would get FEDRA_ variables */}}
terminationGracePeriodSeconds: 15
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets:
  {{- range .root.Values.image.pullSecrets }}
  - name: {{ quote . }}
  {{- else }} []
  {{- end }}
nodeSelector: {{ toJson .root.Values.nodeSelector }}
tolerations: {{ toJson .root.Values.tolerations }}
{{- end }}

{{/* What every container has. */}}
{{- define "fedra.container" -}}
{{- $image := .root.Values.image }}
{{- $name := ternary "fedra-core" "fedra" (has .kind (list "aggregator" "extractor" "operator")) -}}
image: {{ list $image.registry $name | compact | join "/" }}:{{ $image.tag | default .root.Chart.AppVersion }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Settings, from a dict, as FEDRA_ variables. */}}
{{- define "fedra.settings" -}}
- {name: FEDRA_KEYS, value: /etc/fedra/keys}
{{- range $name, $value := . }}
- name: FEDRA_{{ upper $name }}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
{{- end }}
{{- end }}

{{/* A service's container, but for its command and mounts. The party also has "port" and "settings". */}}
{{- define "fedra.service" -}}
{{- $values := get .root.Values .kind -}}
name: {{ .kind }}
{{ include "fedra.container" . }}
env:
  {{- $listen := dict "listen" (printf "0.0.0.0:%d" .port) }}
  {{- include "fedra.settings" (mergeOverwrite .settings $values.settings $listen) | nindent 2 }}
  {{- range $values.env }}
  - {{ toJson . }}
  {{- end }}
ports:
  - {name: grpc, containerPort: {{ .port }}}
  - {name: http, containerPort: 9400}
resources: {{ toJson $values.resources }}
{{- end }}

{{- define "fedra.probes" -}}
startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 150}
livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10, failureThreshold: 6}
readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 3, timeoutSeconds: 5}
{{- end }}

{{- define "fedra.mounts" -}}
- {name: home, mountPath: /var/lib/fedra}
- {name: keys, mountPath: /etc/fedra/keys, readOnly: true}
- {name: tmp, mountPath: /tmp}
{{- end }}

{{/* All but the home, which is a claim or empty. */}}
{{- define "fedra.volumes" -}}
{{- $chosen := ne .root.Values.mode "trial" | ternary (dig .kind "secret" "" .root.Values.AsMap) "" -}}
- name: keys
  secret: {secretName: {{ $chosen | default (include "fedra.name" .) }}, defaultMode: 0440}
- {name: tmp, emptyDir: {}}
{{- end }}

{{- define "fedra.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "fedra.metadata" . | nindent 2 }}
automountServiceAccountToken: false
{{- end }}

{{/* A StatefulSet's spec but for its pod: one pod at a time, on a volume that outlives the release. */}}
{{- define "fedra.stateful" -}}
{{- $storage := (get .root.Values .kind).storage -}}
replicas: 1
serviceName: {{ .root.Release.Name }}-metrics
podManagementPolicy: Parallel
selector:
  matchLabels: {{- include "fedra.selector" . | nindent 4 }}
volumeClaimTemplates:
  - metadata: {name: home}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: {{ $storage.size }}}}
      {{- with $storage.className }}
      storageClassName: {{ quote . }}
      {{- end }}
{{- end }}
