{{- define "fedra.trialChoices" -}}
{{- range $name, $value := .Values.trial }}
- {name: TESTBED_{{ upper $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}

{{- define "fedra.hook" -}}
{{ include "fedra.metadata" .party }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ quote .order }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if eq .Values.mode "trial" }}
{{- $setup := dict "root" . "kind" "setup" "name" "setup" }}
{{- $name := include "fedra.name" $setup }}
# The set-up job makes the trial's Secrets, and may touch no others.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "fedra.hook" (dict "party" $setup "order" 1) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "fedra.hook" (dict "party" $setup "order" 2) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch]
    resourceNames:
      {{- range list "aggregator" "defense" "reference" "operator" }}
      - {{ $.Release.Name }}-{{ . }}
      {{- end }}
      {{- range include "fedra.siteSuffixes" . | fromJsonArray }}
      - {{ $.Release.Name }}-site{{ . }}
      - {{ $.Release.Name }}-extractor{{ . }}
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "fedra.hook" (dict "party" $setup "order" 3) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "fedra.hook" (dict "party" $setup "order" 4) | nindent 2 }}
spec:
  backoffLimit: 1
  template:
    metadata:
      labels: {{- include "fedra.selector" $setup | nindent 8 }}
    spec:
      {{- include "fedra.pod" $setup | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: setup
          {{- include "fedra.container" $setup | nindent 10 }}
          command: [python, -m, fedra.testbed.containers.kubernetes]
          args: [secrets, {{ quote .Release.Name }}, {{ include "fedra.address" . | quote }}]
          env: {{- include "fedra.trialChoices" . | trim | nindent 12 }}
          resources: {{ toJson .Values.defense.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory}}
{{- $operator := dict "root" . "kind" "operator" "name" "operator" }}
---
{{ include "fedra.serviceAccount" $operator }}
---
# Says how the run ended, then stays for `kubectl exec ... -- fedra ...`.
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fedra.metadata" $operator | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "fedra.selector" $operator | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fedra.selector" $operator | nindent 8 }}
    spec:
      {{- include "fedra.pod" $operator | nindent 6 }}
      containers:
        - name: operator
          {{- include "fedra.container" $operator | nindent 10 }}
          command: [python, -m, fedra.testbed.containers.run_summary]
          args:
            - /var/lib/fedra
            - kubectl exec -i -n {{ .Release.Namespace }} deploy/{{ include "fedra.name" $operator }} --
          env:
            {{- $aggregator := printf "%s-aggregator:%d" .Release.Name (int .Values.aggregator.service.port) }}
            {{- include "fedra.settings" (dict "aggregator" $aggregator) | nindent 12 }}
          resources: {{ toJson .Values.extractor.resources }}
          volumeMounts: {{- include "fedra.mounts" . | nindent 12 }}
      volumes:
        {{- include "fedra.volumes" $operator | nindent 8 }}
        - {name: home, emptyDir: {}}
{{- end }}
