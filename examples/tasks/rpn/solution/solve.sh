#!/bin/sh
cat > /app/rpn.py <<'END'
import operator
import re
import sys
from fractions import Fraction

BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
stack = []
try:
    for word in sys.stdin.read().split():
        if re.fullmatch(r"-?[0-9]+", word):
            stack.append(Fraction(word))
        elif word == "dup":
            stack.append(stack[-1])
        elif word == "swap":
            stack += [stack.pop(), stack.pop()]
        else:
            right = stack.pop()
            stack.append(BINARY[word](stack.pop(), right))
    [value] = stack
except (LookupError, ValueError, ZeroDivisionError):
    print("error: not an expression with a value", file=sys.stderr)
    sys.exit(2)
print(value)
END
