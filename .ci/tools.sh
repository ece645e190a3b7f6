# shellcheck shell=bash
# Sourced by the CI scripts: installs what they need, and puts it on PATH.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export PMU_EXPORTER_RIGS=${PMU_EXPORTER_RIGS:-$(realpath ../shared)}
export RIG_WORK=${RIG_WORK:-${XDG_CACHE_HOME:-$HOME/.cache}/pmu-exporter-rigs}
mkdir -p "$RIG_WORK"

step() { printf '\n== %s (%d s)\n' "$*" "$SECONDS"; }

# Debian packages, unless they are there.
need_packages() {
  local package missing=()
  for package; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Debian 12's Prometheus predates version 3, so a newer suite's is unpacked beside the rigs.
need_prometheus() {
  [[ -x $RIG_WORK/prom/usr/bin/promtool ]] ||
    "$PMU_EXPORTER_RIGS/rigs/debs.sh" sid amd64 "$RIG_WORK/prom" prometheus promtool victoria-metrics
  PATH=$RIG_WORK/prom/usr/bin:$PATH
  prometheus --version | sed -n 1p
}

need_kernel_tables() {
  local version
  for version in 7.3 6.12; do
    mkdir -p "$RIG_WORK/linux-$version"
    tar -xf "$PMU_EXPORTER_RIGS/tables/linux-$version".*.tar.xz -C "$RIG_WORK/linux-$version" --strip-components=1
  done
}
