apiVersion: v2
name: pmu-exporter
description: CPU performance counters, IPC and topdown for every pod
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [prometheus, opentelemetry, perf, pmu, topdown]
