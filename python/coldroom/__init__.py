"""Run untrusted commands on Linux in kernel-enforced roles. A thin layer over `coldroom`."""

from ._errors import ColdroomError, ErrorKind
from ._explain import Decision, can_connect, can_read, can_write, explain
from ._handle import AsyncProcess, Output, Process
from ._images import (
    build_image,
    build_image_async,
    inspect_image,
    inspect_image_async,
    pull_image,
    pull_image_async,
    remove_image,
    remove_image_async,
    save_image,
    save_image_async,
)
from ._once import freeze, freeze_async, qa, qa_async, run, run_async
from ._options import Options
from ._receipt import Receipt, public_key, verify
from ._result import Result
from ._sandbox import AsyncSandbox, Sandbox
from .documents import Explanation, Report, Role

__all__ = [
    "AsyncProcess",
    "AsyncSandbox",
    "ColdroomError",
    "Decision",
    "ErrorKind",
    "Explanation",
    "Options",
    "Output",
    "Process",
    "Receipt",
    "Report",
    "Result",
    "Role",
    "Sandbox",
    "build_image",
    "build_image_async",
    "can_connect",
    "can_read",
    "can_write",
    "explain",
    "freeze",
    "freeze_async",
    "inspect_image",
    "inspect_image_async",
    "public_key",
    "pull_image",
    "pull_image_async",
    "qa",
    "qa_async",
    "remove_image",
    "remove_image_async",
    "run",
    "run_async",
    "save_image",
    "save_image_async",
    "verify",
]
