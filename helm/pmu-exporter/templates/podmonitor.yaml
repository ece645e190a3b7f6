{{- with .Values.podMonitor }}
{{- if .enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "pmu-exporter.metadata" (list $ .labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "pmu-exporter.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      scheme: {{ empty $.Values.web.tlsSecret | ternary "http" "https" }}
      interval: {{ .interval }}
      scrapeTimeout: {{ .scrapeTimeout }}
      {{- range $key, $value := pick . "tlsConfig" "basicAuth" "metricRelabelings" }}
      {{- if $value }}
      {{ $key }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      # A series' namespace, pod and container are those of the workload, so they win. The exporter's own are
      # dropped, or the node's series would inherit them.
      honorLabels: true
      relabelings:
        - {action: labeldrop, regex: namespace|pod|container}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        # Series then outlive an exporter's pod and its address.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        - {action: replace, replacement: {{ include "pmu-exporter.fullname" $ | quote }}, targetLabel: job}
        {{- with .relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
