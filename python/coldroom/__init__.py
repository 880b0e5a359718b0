"""Run untrusted commands on Linux in kernel-enforced roles. A thin layer over `coldroom`."""

from ._errors import ColdroomError, ErrorKind
from ._explain import Decision, can_connect, can_read, can_write, explain
from ._once import freeze, freeze_async, qa, qa_async, run, run_async
from ._options import Options
from ._receipt import Receipt, public_key, verify
from ._result import Result
from ._sandbox import AsyncSandbox, Sandbox
from .documents import Explanation, Report, Role

__all__ = [
    "AsyncSandbox",
    "ColdroomError",
    "Decision",
    "ErrorKind",
    "Explanation",
    "Options",
    "Receipt",
    "Report",
    "Result",
    "Role",
    "Sandbox",
    "can_connect",
    "can_read",
    "can_write",
    "explain",
    "freeze",
    "freeze_async",
    "public_key",
    "qa",
    "qa_async",
    "run",
    "run_async",
    "verify",
]
