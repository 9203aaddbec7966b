#!/bin/bash
[ ! -e old.log ] || { echo "FAIL: old.log is still there"; exit 1; }
