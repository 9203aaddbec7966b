#!/bin/bash
# This stands in for cargo, so that one test program that fails does not keep the others from running.
PATH=${PATH//"${0%/*}:"/}
[[ $1 != +* ]] || shift # a task has one toolchain, and no rustup
if [[ $1 == test && " $* " != *" --no-fail-fast "* ]]; then
  set -- test --no-fail-fast "${@:2}"
fi
exec cargo "$@"
