# shellcheck shell=bash
# Completion of pmu-exporter for bash.

_pmu_exporter() {
  local line=${COMP_LINE:0:COMP_POINT} words candidate kept
  # COMP_WORDS is split at every : and =, which event names and flags contain.
  # shellcheck disable=SC2162 # Backslashes are to be read as the shell would read them.
  read -a words <<<"${line//[\"\']/}"
  [[ $line == *[^\\][[:space:]] ]] && words+=("")
  # Readline replaces only what follows the last of those, or an opening quote.
  # shellcheck disable=SC2162
  read kept <<<"$2"
  kept=${words[-1]%"$kept"}
  COMPREPLY=()
  while IFS=$'\t' read -r candidate _; do
    candidate=${candidate#"$kept"}
    if [[ ${line%"$2"} != *[\"\'] ]]; then
      printf -v candidate %q "$candidate"
      candidate=${candidate//\\,/,}
    fi
    COMPREPLY+=("$candidate")
  done < <("${1/#\~/$HOME}" __complete -- "${words[@]}" 2>/dev/null)
  if [[ ${COMPREPLY[0]-} == *[/:=] ]]; then compopt -o nospace; fi
}

complete -o default -F _pmu_exporter pmu-exporter
