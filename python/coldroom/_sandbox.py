"""A sandbox that stays up for many commands."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Self, TypedDict, Unpack, cast

from ._call import MAX_OUTPUT, Call, Reply, command, line, log
from ._errors import ColdroomError
from ._options import Options, Path, flags
from ._process import Listener, Streams
from ._result import ExecResult
from .documents import Report, Role

#: The largest file that `read_file` takes, unless it is told otherwise.
MAX_FILE = 100 << 20


class Step(TypedDict, total=False):
    """What one command may set for itself."""

    cwd: Path | None
    env: Mapping[str, str] | None
    user: str | None
    timeout: float | None
    max_output: int


def _result(reply: Reply) -> ExecResult:
    return ExecResult(reply.status, reply.stdout, reply.stderr, reply.report)


@contextlib.contextmanager
def _as_os_error(path: Path) -> Iterator[None]:
    """A fault of a file inside is raised as `open` would raise it."""
    try:
        yield
    except ColdroomError as error:
        if error.argument != "path" or error.errno is None:
            raise
        raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from error


class _Calls:
    """The calls that the blocking and the asyncio sandbox share."""

    def __init__(
        self,
        workspace: Path | None = ".",
        *,
        role: Role | None = None,
        candidate: str | None = None,
        idle_timeout: float | str = "24h",
        **options: Unpack[Options],
    ) -> None:
        """With no workspace there is no project. The sandbox ends with this process at the latest."""
        self.name = ""
        self._store = flags({"store": options.get("store")})
        self._max_output = options.get("max_output") or MAX_OUTPUT
        named: dict[str, object] = {"role": role, "idle_timeout": idle_timeout, **options}
        if candidate:
            named["candidate"] = candidate
            if workspace not in (".", None):
                log.warning("`workspace` has no effect: this sandbox is on a candidate")
        elif workspace is None:
            named["no_project"] = True
        else:
            named["workspace"] = workspace
        self._start = Call("start", ["--die-with-caller", *flags(named)], line)

    def _exec(self, words: Sequence[str], streams: Streams, step: Step) -> Call[ExecResult]:
        given = [*self._store, *flags({"max_output": self._max_output, **step}), self.name]
        return Call("exec", [*given, *command(words)], _result, streams, reports=True)

    def _inside(self, path: Path) -> str:
        return f"{self.name}:{os.fspath(path)}"

    def _copy(
        self, source: str, target: str, data: bytes | None = None, **named: object
    ) -> Call[bytes]:
        words = [*self._store, *flags(named), "--", source, target]
        return Call("cp", words, lambda reply: reply.stdout, Streams(data))

    def _freeze(self) -> Call[str]:
        return Call("freeze", [*self._store, f"--sandbox={self.name}"], line)

    def _stop(self, receipt: Path | None) -> Call[Report]:
        words = [*self._store, *flags({"receipt": receipt}), self.name]
        self.name = ""
        return Call("stop", words, lambda reply: cast(Report, reply.report), reports=True)


class Sandbox(_Calls):
    """Use it in a `with` block, or call `start` and `stop`."""

    def start(self) -> Self:
        self.name = self._start.run()
        return self

    def exec(
        self,
        words: Sequence[str],
        *,
        input: str | bytes | None = None,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **step: Unpack[Step],
    ) -> ExecResult:
        """Runs a command. A timeout kills it and its descendants, and nothing else."""
        return self._exec(words, Streams(input, on_stdout, on_stderr), step).run()

    def read_file(self, path: Path, *, limit: int = MAX_FILE, user: str | None = None) -> bytes:
        """Reads with the sandbox's own view and rights. It raises OSError, with EFBIG past `limit`."""
        with _as_os_error(path):
            return self._copy(self._inside(path), "-", max_bytes=limit, user=user).run()

    def write_file(self, path: Path, data: bytes, *, user: str | None = None) -> None:
        """Writes with the sandbox's own view and rights, and makes the folders above."""
        with _as_os_error(path):
            self._copy("-", self._inside(path), data, user=user).run()

    def copy_in(self, source: Path, target: Path) -> None:
        self._copy(os.path.abspath(source), self._inside(target)).run()

    def copy_out(self, source: Path, target: Path) -> None:
        self._copy(self._inside(source), os.path.abspath(target)).run()

    def freeze(self) -> str:
        """Freezes the workspace, and gives the candidate's id. All commands wait meanwhile."""
        return self._freeze().run()

    def stop(self, *, receipt: Path | None = None) -> Report:
        """Ends everything inside, and gives the report. A Tester's has the verdict."""
        return self._stop(receipt).run()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        if self.name:
            self.stop()


class AsyncSandbox(_Calls):
    """`Sandbox` for asyncio. Cancelling a command kills it."""

    async def start(self) -> Self:
        self.name = await self._start.run_async()
        return self

    async def exec(
        self,
        words: Sequence[str],
        *,
        input: str | bytes | None = None,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **step: Unpack[Step],
    ) -> ExecResult:
        return await self._exec(words, Streams(input, on_stdout, on_stderr), step).run_async()

    async def read_file(
        self, path: Path, *, limit: int = MAX_FILE, user: str | None = None
    ) -> bytes:
        with _as_os_error(path):
            return await self._copy(self._inside(path), "-", max_bytes=limit, user=user).run_async()

    async def write_file(self, path: Path, data: bytes, *, user: str | None = None) -> None:
        with _as_os_error(path):
            await self._copy("-", self._inside(path), data, user=user).run_async()

    async def copy_in(self, source: Path, target: Path) -> None:
        await self._copy(os.path.abspath(source), self._inside(target)).run_async()

    async def copy_out(self, source: Path, target: Path) -> None:
        await self._copy(self._inside(source), os.path.abspath(target)).run_async()

    async def freeze(self) -> str:
        return await self._freeze().run_async()

    async def stop(self, *, receipt: Path | None = None) -> Report:
        return await self._stop(receipt).run_async()

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *_: object) -> None:
        if self.name:
            await self.stop()
