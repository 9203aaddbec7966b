#!/bin/bash
grep -qsix hello hello.txt || { echo "FAIL: hello.txt does not hold the word hello"; exit 1; }
