"""Run untrusted commands on Linux in kernel-enforced roles. A thin layer over `coldroom`."""

from ._call import ColdroomError, Result
from ._once import freeze, freeze_async, qa, qa_async, run, run_async
from ._options import Options, Role
from ._sandbox import AsyncSandbox, Sandbox

__all__ = [
    "AsyncSandbox",
    "ColdroomError",
    "Options",
    "Result",
    "Role",
    "Sandbox",
    "freeze",
    "freeze_async",
    "qa",
    "qa_async",
    "run",
    "run_async",
]
