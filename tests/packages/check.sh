#!/usr/bin/env bash
# Installs the exporter in each way named, outside the checkout, and scrapes it.
#   check.sh [deb] [crate] [git]
set -euo pipefail
cd "$(dirname "$0")/../.."
checkout=$PWD scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

serves() ( # COMMAND...
  cd /
  timeout 60 "$@" --web.listen-address 127.0.0.1:0 2>"$scratch/log" &
  trap 'kill $!' EXIT
  for _ in {1..100}; do
    url=$(grep -o 'http://[0-9.:]*/metrics' "$scratch/log") && break
    sleep 0.1
  done
  curl -sf --noproxy '*' "$url" | grep '^pmu_node_cpus_busy '
)
# The debug profile and the checkout's dependencies save minutes, and change nothing of what is packaged.
install_with_cargo() { (cd / && cargo install --quiet --locked --debug --target-dir "$checkout/target" --root "$scratch/$way" "$@"); }

for way; do
  echo "$way:"
  case $way in
  deb)
    dpkg-deb -x "$(config/debian/build.sh)" "$scratch/deb"
    serves "$scratch/deb/usr/bin/pmu-exporter" --config "$scratch/deb/etc/pmu-exporter/config.yaml"
    ls "$scratch"/deb/usr/share/{man/man1,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}/*pmu-exporter*
    sed "s|/usr/bin/pmu-exporter|$scratch/deb&|" "$scratch/deb/lib/systemd/system/pmu-exporter.service" >"$scratch/pmu-exporter.service"
    complaints=$(systemd-analyze verify "$scratch/pmu-exporter.service" 2>&1)
    if grep pmu-exporter <<<"$complaints"; then exit 1; fi
    ;;
  crate)
    cargo package --quiet --locked --no-verify --allow-dirty
    tar -xf target/package/pmu-exporter-*.crate -C "$scratch"
    install_with_cargo --path "$scratch"/pmu-exporter-*/
    serves "$scratch/crate/bin/pmu-exporter"
    ;;
  git)
    install_with_cargo --git "file://$checkout" --rev "$(git rev-parse HEAD)"
    serves "$scratch/git/bin/pmu-exporter"
    ;;
  *) echo "unknown way: $way" >&2 && exit 2 ;;
  esac
done
