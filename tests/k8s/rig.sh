#!/usr/bin/env bash
# Builds the image's layout, and runs e2e.py on the Kubernetes rig with both cgroup drivers.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ ${1:-} == --inside ]]; then
  values=(--set image.pullPolicy=Never)
  kubectl apply --dry-run=server -f <(helm template helm/pmu-exporter -f helm/pmu-exporter/ci/debian-values.yaml \
    --set networkPolicy.enabled=true,dashboards.enabled=true)
  if [[ ${DRIVER:?} == systemd ]]; then
    node-sh 'echo 2 > /proc/sys/kernel/perf_event_paranoid'
  else
    # At Debian's level 3 nothing counts, and the log must name the value that helps.
    helm install plain helm/pmu-exporter --wait --set hostNetwork=true "${values[@]}" >/dev/null
    kubectl logs daemonset/plain-pmu-exporter | grep -F allowSysAdmin=true
    helm uninstall plain --wait
    values+=(--set allowSysAdmin=true)
  fi
  # shellcheck disable=SC2016 # Expanded when they run.
  report='kubectl -n $NAMESPACE exec daemonset/e2e-pmu-exporter -- pmu-exporter doctor | grep -F /usr/share/pmu-exporter/tables &&
    node-sh '\''cd /sys/fs/cgroup/$(cut -d: -f3 /proc/$(busybox pidof pmu-exporter)/cgroup); grep . memory.current memory.peak'\'
  exec "$PYTHON" tests/k8s/e2e.py --host-network --busybox localhost/busybox:1 --before-cleanup "$report" "${values[@]}"
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PYTHON
PYTHON=$(command -v python3)
config/image/build.sh amd64 "$scratch/root"
config/image/data.sh "$scratch/root/usr/bin/pmu-exporter" "$PMU_EXPORTER_RIGS"/tables/linux-7.3.*.tar.xz "$scratch/root"
version=$(sed -n 's/^appVersion: "\?\([^"]*\).*/\1/p' helm/pmu-exporter/Chart.yaml)
python3 tests/k8s/image.py "$scratch/root" "localhost/pmu-exporter:$version" "$scratch/exporter.tar"
install -D /bin/busybox "$scratch/busybox/bin/busybox"
python3 tests/k8s/image.py "$scratch/busybox" localhost/busybox:1 "$scratch/busybox.tar"
du -sh "$scratch/root" "$scratch/root/usr/bin/pmu-exporter"
for driver in systemd cgroupfs; do
  DRIVER=$driver IMAGES="$scratch/exporter.tar $scratch/busybox.tar" PORTS=9747 \
    "$PMU_EXPORTER_RIGS/rigs/k8s-rig.sh" bash "$PWD/tests/k8s/rig.sh" --inside
done
