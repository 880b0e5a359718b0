"""One call of the program, which can be made blocking or in asyncio."""

import json
import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, Generic, TypeVar

from . import _process
from ._binary import find_binary
from ._errors import ColdroomError
from ._process import Streams

T = TypeVar("T")

#: How much of each stream is kept, unless `max_output` says otherwise.
MAX_OUTPUT = 16 << 20

_NEGATIVE_ANSWER = 1
_BAD_ARGUMENTS = 2

log = logging.getLogger("coldroom")


@dataclass(frozen=True)
class Reply:
    status: int
    stdout: bytes
    stderr: bytes
    #: What `--report` wrote, if the verb has one.
    report: Any


@dataclass(frozen=True)
class Call(Generic[T]):
    #: Such as `run` or `image pull`.
    verb: str
    words: Sequence[str]
    #: Makes the answer.
    read: Callable[[Reply], T]
    streams: Streams = field(default_factory=Streams)
    #: Whether the verb writes a report. Then it has failed only if there is none.
    reports: bool = False
    #: Whether the verb answers a question, and so may exit with 1.
    asks: bool = False
    #: The text of a policy that every other policy, and every flag, overrides.
    defaults: str | None = None

    def run(self) -> T:
        with tempfile.TemporaryDirectory(prefix="coldroom-") as folder:
            done = _process.run(self.prepare(folder), self.environment(folder), self.streams)
            return self.finish(folder, done)

    async def run_async(self) -> T:
        """Cancelling it kills the command."""
        with tempfile.TemporaryDirectory(prefix="coldroom-") as folder:
            done = await _process.run_async(
                self.prepare(folder), self.environment(folder), self.streams
            )
            return self.finish(folder, done)

    def prepare(self, folder: str) -> list[str]:
        """Gives the command line. `folder` is for the files of this call alone."""
        argv = [find_binary(), *self.verb.split()]
        if self.reports:
            argv.append(f"--report={_report_file(folder)}")
        if self.defaults is not None:
            policy = Path(folder, "defaults.toml")
            policy.write_text(self.defaults)
            argv.append(f"--policy={policy}")
        return [*argv, *self.words]

    def environment(self, folder: str) -> dict[str, str]:
        return {**os.environ, "COLDROOM_ERROR_FILE": str(_error_file(folder))}

    def finish(self, folder: str, done: CompletedProcess[bytes]) -> T:
        if self.reports:
            has_failed = not _report_file(folder).exists()
        elif self.asks:
            has_failed = done.returncode not in (0, _NEGATIVE_ANSWER)
        else:
            has_failed = done.returncode != 0
        if has_failed:
            said = done.stdout if self.streams.merged else done.stderr
            raise _error(folder, done.returncode, said)
        report = json.loads(_report_file(folder).read_bytes()) if self.reports else None
        return self.read(Reply(done.returncode, done.stdout, done.stderr, report))


def _report_file(folder: str) -> Path:
    return Path(folder, "report.json")


def _error_file(folder: str) -> Path:
    return Path(folder, "error.json")


def _error(folder: str, status: int, said: bytes) -> ColdroomError:
    if _error_file(folder).exists():
        document = json.loads(_error_file(folder).read_bytes())
    else:
        document = {"kind": "invalid" if status == _BAD_ARGUMENTS else "failed"}
    return ColdroomError._from_document(said.decode(errors="replace").strip(), document)


def command(words: Sequence[str]) -> list[str]:
    if isinstance(words, str):
        raise TypeError("a command is a list of words; for a shell, use ['sh', '-c', script]")
    return ["--", *words]


def project(workspace: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
    """The workspace of a call that always has one."""
    if workspace is None:
        log.warning("`workspace=None` is the current directory; for no project, use Sandbox(None)")
        return "."
    return workspace


def line(reply: Reply) -> str:
    """The one line of a result. It has no place for the program's warnings, so they are logged."""
    if reply.stderr:
        log.warning("%s", reply.stderr.decode(errors="replace").strip())
    return reply.stdout.decode().strip()
