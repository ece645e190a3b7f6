{{- with .Values.dashboards }}
{{- if .enabled }}
{{- $values := . }}
{{- range $path, $_ := $.Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "pmu-exporter.fullname" $ }}-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $values.namespace | default $.Release.Namespace | quote }}
  labels: {{- include "pmu-exporter.labels" (list $ $values.labels) | nindent 4 }}
  annotations: {{- toYaml $values.annotations | nindent 4 }}
data:
  {{- /* The sidecar puts every chart's files into one directory. */}}
  pmu-exporter-{{ base $path }}: | {{- $.Files.Get $path | trim | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
