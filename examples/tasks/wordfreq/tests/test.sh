#!/bin/sh
passed=0 total=0

# check NAME N INPUT EXPECTED: the input is a shell command, and the last expected line is the status.
check() {
    total=$((total + 1))
    got=$(sh -c "$3" | timeout 20 /tmp/wordfreq "$2"; echo "$?")
    if [ "$got" = "$(printf '%b' "$4")" ]; then passed=$((passed + 1)); else echo "failed: $1"; fi
}

cc -o /tmp/wordfreq /app/wordfreq.c
long=$(printf '%05000d' 0 | tr 0 x)
check counts 2 'echo b a b c b a' '3 b\n2 a\n0'
check case 1 'echo The THE the' '3 the\n0'
check ties 3 'echo pear fig apple' '1 apple\n1 fig\n1 pear\n0'
check separators 9 "printf '1a2a_b'" '2 a\n1 b\n0'
check empty 1 true '0'
check long 1 "echo $long" "1 $long\n0"
check many 1 '{ seq 200000; echo 77; } | tr 0-9 a-j' '2 hh\n0'
check usage 2x true '2'
rm -rf /logs/verifier/reward.json
echo "$((passed * 1000 / total))e-3" >/logs/verifier/reward.txt
