#!/bin/bash
python3 -c "from calc import add; assert add(2, 3) == 5" || { echo "FAIL: add(2, 3) is not 5"; exit 1; }
