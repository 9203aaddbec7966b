#!/bin/bash
if [ -e draft.txt ] || ! grep -qsx "The shop opens at nine." final.txt; then
  echo "FAIL: draft.txt has not become final.txt"
  exit 1
fi
