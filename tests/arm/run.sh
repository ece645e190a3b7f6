#!/usr/bin/env bash
# Builds for aarch64 with the oldest supported Rust, and runs guest.sh on a real PMU driver.
#   run.sh ENGINE SUITE...     each SUITE is a Debian release, which picks the kernel
set -euo pipefail
# shellcheck source=.ci/tools.sh
. "$(dirname "$0")/../../.ci/tools.sh"
engine=$1
shift
guest=$PMU_EXPORTER_RIGS/rigs/pmu-guest.sh
# The rig's own self-test fetches the cross toolchain.
[[ -x $RIG_WORK/probe-arm64 ]] || "$guest"

export LD_LIBRARY_PATH=$RIG_WORK/cross/usr/lib/x86_64-linux-gnu PATH=$RIG_WORK/cross/usr/bin:$PATH
target=aarch64-unknown-linux-gnu
CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
  CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS="-C link-arg=--sysroot=$RIG_WORK/cross -C target-feature=+crt-static" \
  CFLAGS_aarch64_unknown_linux_gnu=--sysroot=$RIG_WORK/cross CARGO_PROFILE_DEV_STRIP=true CARGO_PROFILE_DEV_DEBUG=false \
  RUSTC=$RIG_WORK/rust/bin/rustc cargo build --locked --target $target --target-dir target/arm

bundle=$(mktemp -d)
trap 'rm -rf "$bundle"' EXIT
aarch64-linux-gnu-gcc -nostdlib -static -o "$bundle/loop" tests/arm/loop.S
cp "target/arm/$target/debug/pmu-exporter" tests/arm/guest.sh "$bundle"
# The rig takes one program, so it gets a script that unpacks the rest from itself.
{
  # shellcheck disable=SC2016
  printf '%s\n' '#!/bin/sh' 'cd /tmp && tail -n +3 "$0" | tar -x && exec sh guest.sh "$@"; exit 1'
  tar -C "$bundle" -c pmu-exporter loop guest.sh
} >"$bundle/program"
chmod +x "$bundle/program"
for suite; do
  step "Arm guest: $suite, $engine engine"
  SUITE=$suite LIMIT=600 "$guest" "$bundle/program" "$engine"
done
