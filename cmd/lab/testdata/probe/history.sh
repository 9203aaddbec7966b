#!/bin/sh
# Makes a repository in the folder $1. Two of its commits give tasks, and three do not.
set -e
mkdir -p "$1/tests"
cd "$1"
git init -q
commit() { git add -A; git -c user.name=lab -c user.email=lab@example.test commit -qm "$1"; }
printf 'def add(a, b):\n    return a - b\n' >calc.py
printf 'import calc\n\ndef test_zero():\n    assert calc.add(0, 0) == 0\n' >tests/test_calc.py
commit 'Start a calculator'
printf 'def add(a, b):\n    return a + b\n' >calc.py
printf '\ndef test_add():\n    assert calc.add(1, 2) == 3\n' >>tests/test_calc.py
commit 'Make add return the sum

Signed-off-by: lab <lab@example.test>'
echo 'A calculator.' >README.md
commit 'Describe the calculator'
echo '# It adds.' >>calc.py
printf '\ndef test_again():\n    assert calc.add(2, 2) == 4\n' >>tests/test_calc.py
commit 'Add a comment and a test'
printf '\ndef doubled(number):\n    return 2 * number\n' >>calc.py
printf '\ndef test_twice():\n    assert calc.doubled(4) == 8\n' >>tests/test_calc.py
commit 'Offer a way to multiply by two'
printf '\ndef test_negative():\n    assert calc.add(-1, 1) == 0\n' >>tests/test_calc.py
commit 'Test negative numbers too'
