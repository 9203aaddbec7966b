#!/bin/sh
# cargo starts each test program through this script, which has it report in JSON.
# A test may start a program of the project with cargo, and that one runs as it is.
[ -z "${LAB_IN_TEST:-}" ] || exec "$@"
program=$(basename "$1")
report=$RESULTS/$program.json
printf '{ "type": "program", "name": "%s" }\n' "${program%-*}" >"$report"
LAB_IN_TEST=1 RUSTC_BOOTSTRAP=1 "$@" -Z unstable-options --format json >>"$report"
