#!/bin/bash
# This stands in for node, so that preload.cjs is loaded even where a script sets NODE_OPTIONS anew.
[ -n "$LAB_REPORTING" ] || export NODE_OPTIONS="--require=/lab/runner/helpers/preload.cjs $NODE_OPTIONS"
exec "$(PATH=${PATH//"${0%/*}:"/} command -v node)" "$@"
