"""Prints the share of the cases that /app/rpn.py gets right."""

import json
import subprocess
import sys
from pathlib import Path

VALUES = {
    "1 2 +": "3",
    "2 7 -": "-5",
    " 3\t-4\n* ": "-12",
    "2 -6 /": "-1/3",
    "1 3 / 3 *": "1",
    "99999999999999999999 dup *": "9999999999999999999800000000000000000001",
    "1 8 swap -": "7",
}
ERRORS = ["", "1 +", "1 2", "1 0 /", "1.5"]


def holds(expression: str, status: int, output: str) -> bool:
    command = ["timeout", "5", "python3", "/app/rpn.py"]
    done = subprocess.run(command, input=expression.encode(), capture_output=True, check=False)
    # Python itself exits with 2 when there is no such file.
    right = (done.returncode, done.stdout.strip()) == (status, output.encode())
    print(f"{expression!r}: {right}", file=sys.stderr)
    return right and Path("/app/rpn.py").exists()


results = [holds(expression, 0, value) for expression, value in VALUES.items()]
results += [holds(expression, 2, "") for expression in ERRORS]
print(json.dumps({"reward": sum(results) / len(results), "passed": sum(results)}))
