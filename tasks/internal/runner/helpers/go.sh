#!/bin/bash
# This stands in for go, so that go test reports in JSON wherever the project's command starts it.
PATH=${PATH//"${0%/*}:"/} # a test may start go too, and that one runs as it is
verb=$1
case $verb in -C) verb=$3 ;; -C=*) verb=$2 ;; esac
[ "$verb" = test ] || exec go "$@"

own=() wants_json=
while [ $# -gt 0 ] && [ "$1" != -args ] && [ "$1" != -- ]; do # the rest belongs to the test program
  [ "$1" != -json ] || wants_json=1
  own+=("$1")
  shift
done
set -- go "${own[@]}" -json -count=1 "$@"
report=$(mktemp "$RESULTS/go-XXXXXX.json")
[ -n "$wants_json" ] || exec "$@" >"$report"
set -o pipefail
"$@" | tee "$report"
