#!/usr/bin/env bash
# Puts all of the image but the binary into a root file system.
#   data.sh EXPORTER KERNEL_TARBALL ROOT
set -euo pipefail
umask 022
mkdir -p "$3/usr/share/pmu-exporter"
"$1" tables import "$2" --tables "$3/usr/share/pmu-exporter/tables"
install -Dm644 -t "$3/etc/ssl/certs" /etc/ssl/certs/ca-certificates.crt
install -Dm644 -t "$3/usr/share/doc/pmu-exporter" LICENSE-APACHE LICENSE-MIT
# The tables are under the GPL, and the C library in the static binary is under the LGPL.
install -Dm644 -t "$3/usr/share/common-licenses" /usr/share/common-licenses/{GPL-2,LGPL-2.1}
for package in libc6 ca-certificates; do
  install -Dm644 -t "$3/usr/share/doc/$package" "/usr/share/doc/$package/copyright"
done
