"""One call of the program, which can be made blocking or in asyncio."""

import asyncio
import json
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from typing import Any, Generic, TypeVar

from ._binary import find_binary

T = TypeVar("T")

#: How much of each stream is kept, unless `max_output` says otherwise.
MAX_OUTPUT = 16 << 20


class ColdroomError(RuntimeError):
    """Coldroom refused or failed. A command that fails inside a sandbox is not an error."""


@dataclass(frozen=True)
class Result:
    """How a command ended."""

    #: The command's status, 128+n for signal n, 124 for a timeout, 123 for a void verdict.
    returncode: int
    stdout: bytes
    #: For `run` and `qa`, Coldroom's own warnings follow the command's errors.
    stderr: bytes
    #: The document that `--report` writes.
    report: dict[str, Any]

    @property
    def success(self) -> bool:
        return self.returncode == 0

    @property
    def timed_out(self) -> bool:
        """Whether its time was up. A command may also exit with 124 by itself."""
        return bool(self.report["outcome"]["kind"] == "timeout")

    @property
    def out_of_memory(self) -> bool:
        """Whether the kernel killed it at the memory limit."""
        return bool(self.report["outcome"]["kind"] == "out_of_memory")

    @property
    def limits_hit(self) -> list[str]:
        """The limits that were reached while it ran, such as `memory`, `pids` or `output`."""
        return list(self.report["limits_hit"])

    @property
    def verdict(self) -> str | None:
        """A Tester's `pass`, `fail` or `void`."""
        return self.report.get("verdict")


@dataclass(frozen=True)
class Call(Generic[T]):
    verb: str
    words: Sequence[str]
    #: Makes the answer.
    read: Callable[[Result], T]
    input: str | bytes | None = None
    #: Whether the verb writes a report. Then it has failed only if there is none.
    reports: bool = False

    def run(self) -> T:
        with tempfile.TemporaryDirectory(prefix="coldroom-") as folder:
            argv, data = self._prepare(folder)
            done = subprocess.run(argv, input=data, capture_output=True, check=False)
            return self._finish(folder, done.returncode, done.stdout, done.stderr)

    async def run_async(self) -> T:
        """Cancelling it kills the command."""
        with tempfile.TemporaryDirectory(prefix="coldroom-") as folder:
            argv, data = self._prepare(folder)
            child = await asyncio.create_subprocess_exec(
                *argv, stdin=PIPE, stdout=PIPE, stderr=PIPE
            )
            assert child.stdin is not None
            if not data:
                child.stdin.close()
            try:
                stdout, stderr = await child.communicate(data or None)
            finally:
                if child.returncode is None:
                    child.kill()
            return self._finish(folder, await child.wait(), stdout, stderr)

    def _prepare(self, folder: str) -> tuple[list[str], bytes]:
        report = [f"--report={folder}/report.json"] if self.reports else []
        data = self.input.encode() if isinstance(self.input, str) else self.input
        return [find_binary(), self.verb, *report, *self.words], data or b""

    def _finish(self, folder: str, status: int, stdout: bytes, stderr: bytes) -> T:
        path = Path(folder, "report.json")
        if not path.exists() and (self.reports or status != 0):
            raise ColdroomError(stderr.decode(errors="replace").strip())
        report = json.loads(path.read_bytes()) if self.reports else {}
        return self.read(Result(status, stdout, stderr, report))


def command(words: Sequence[str]) -> list[str]:
    if isinstance(words, str):
        raise TypeError("a command is a list of words; for a shell, use ['sh', '-c', script]")
    return ["--", *words]


def whole(result: Result) -> Result:
    return result


def line(result: Result) -> str:
    return result.stdout.decode().strip()
