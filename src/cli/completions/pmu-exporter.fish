# Completion of pmu-exporter for fish.

function __pmu_exporter_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor | string unescape)
    # Where the program offers nothing, as in a command's own arguments, files are offered.
    $words[1] __complete -- $words "$typed" 2>/dev/null | string match '*'
    or __fish_complete_path "$typed"
end

complete --command pmu-exporter --no-files --arguments '(__pmu_exporter_complete)'
