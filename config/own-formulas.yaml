# yaml-language-server: $schema=schema.json
#
# Formulas of your own, for two services. It needs no PMU.

per: [node, cgroup]
window: 1m

events:
  # `name` gives pmu_cgroup_syscalls_total. Tracepoints need tracefs.
  - {event: "raw_syscalls:sys_enter", name: syscalls}

metrics:
  # In a formula a dash is a minus, so the one in an event's name is escaped.
  # Single quotes keep YAML from reading the backslash.
  - name: faults_per_switch
    expr: 'page\-faults / context\-switches'
    description: Page faults for each context switch
  # A unit of % is exported as a ratio: pmu_cgroup_kernel_time_ratio.
  - name: kernel_time
    expr: system_time / (user_time + system_time)
    unit: 100%
    threshold: kernel_time > 0.3
    description: Share of CPU time spent in the kernel

cgroups:
  include: ["system.slice/{nginx,postgresql*}.service"]
