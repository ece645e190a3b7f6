#compdef pmu-exporter

_pmu-exporter() {
  local line value
  local -a whole unfinished
  local typed=${(Q)PREFIX}
  for line in ${(f)"$(${(Q)words[1]/#\~/$HOME} __complete -- "${(@Q)words[1,CURRENT-1]}" "$typed" 2>/dev/null)"}; do
    value=${line%%$'\t'*}
    line=${${value//\\/\\\\}//:/\\:}${${line#"$value"}/#$'\t'/:}
    if [[ $value == *[/:=] ]]; then unfinished+=("$line"); else whole+=("$line"); fi
  done
  (($#whole + $#unfinished)) || { _files; return; }
  # A comma takes the place of the space after a name.
  _describe value whole -r ', ' -S ' ' -- unfinished -S ''
}

if [[ $funcstack[1] == _pmu-exporter ]]; then _pmu-exporter "$@"; else compdef _pmu-exporter pmu-exporter; fi
