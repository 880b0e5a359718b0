#!/bin/sh
# Each line of cases.txt is Python that must run without an error, in a process of its own.
passed=0 total=0
while read -r case; do
    total=$((total + 1))
    script="from intervals import *; from unittest import TestCase; $case; print('held')"
    if [ "$(timeout 10 python3 -c "$script" </dev/null)" = held ]; then
        passed=$((passed + 1))
    else
        echo "failed: $case"
    fi
done </tests/cases.txt
echo "{\"reward\": $((passed * 1000 / total))e-3}" >/logs/verifier/reward.json
