#!/bin/sh
# cargo starts each test program through this script, which has it report in JSON.
# A test may start a program of the project with cargo, and that one runs as it is.
[ -z "${LAB_IN_TEST:-}" ] || exec "$@"
program=$(basename "$1")
case $program in
*-???????????????? | rust_out) ;; # a test program ends in a hash, unless rustdoc has built it
*) exec "$@" ;;                   # cargo run has started it
esac
report=$RESULTS/$program.json
# Two packages may have test programs of one name.
printf '{ "type": "program", "name": "%s" }\n' "${LAB_NAME_PACKAGES:+$CARGO_PKG_NAME/}${program%-*}" >"$report"
[ -z "${LAB_PRELOAD:-}" ] || export LD_PRELOAD="$LAB_PRELOAD"
LAB_IN_TEST=1 RUSTC_BOOTSTRAP=1 "$@" -Z unstable-options --format json >>"$report"
