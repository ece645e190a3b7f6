# Completion of pmu-exporter for fish.

function __pmu_exporter_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor | string unescape)
    $words[1] __complete -- $words "$typed" 2>/dev/null
end

complete --command pmu-exporter --no-files --arguments '(__pmu_exporter_complete)'
