# yaml-language-server: $schema=schema.json
#
# A closer look at the host, with no cgroups: which CPU is busy, how fast it
# runs, and what each socket draws.

per: [node, cpu]

events:
  # Braces keep events on the PMU at the same time, so that their ratio is exact.
  - "{cache-references,cache-misses}"
  # Shared hardware has no count for one CPU, so this entry names its own scope.
  - {event: power/energy-pkg/, per: [socket]}

metrics:
  - cpus_busy
  - efficiency
