"""A sandbox that stays up for many commands."""

import asyncio
import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Self, TypedDict, Unpack

from ._background import in_background
from ._call import MAX_OUTPUT, Call, Reply, command, line, log
from ._errors import ColdroomError
from ._options import Options, Path, flags
from ._process import Listener, Streams
from ._result import Result
from .documents import LateGrant, PublishedPort, Role

#: The largest file that `read_file` takes, unless it is told otherwise.
MAX_FILE = 100 << 20


class Step(TypedDict, total=False):
    """What one command may set for itself."""

    cwd: Path | None
    env: Mapping[str, str] | None
    user: str | None
    timeout: float | None
    max_output: int


class Grants(TypedDict, total=False):
    """What a sandbox can be given while it runs."""

    ro: Sequence[Path]
    allow_hosts: Sequence[str]
    host_ports: Sequence[int]
    publish: Sequence[int | str]


def _result(reply: Reply) -> Result:
    return Result(reply.status, reply.stdout, reply.stderr, reply.report)


@contextlib.contextmanager
def _as_os_error(path: Path) -> Iterator[None]:
    """A fault of a file inside is raised as `open` would raise it."""
    try:
        yield
    except ColdroomError as error:
        if error.argument != "path" or error.errno is None:
            raise
        raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from error


def _names(reply: Reply) -> set[str]:
    return {sandbox["name"] for sandbox in json.loads(reply.stdout)["sandboxes"]}


@contextlib.contextmanager
def _leaving(details: tuple[object, ...]) -> Iterator[None]:
    """The stop at the end of a `with` block, whose error never replaces the block's own."""
    is_raising = any(detail is not None for detail in details)
    try:
        yield
    except ColdroomError as error:
        if error.kind == "not_found":
            log.warning("the sandbox had ended before the end of its `with` block")
        elif is_raising:
            log.warning("%s", error)
        else:
            raise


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
        self._list = Call("ps", [*self._store, "--json"], _names)

    def _running_name(self) -> str:
        if not self.name:
            message = "the sandbox is not running: it has not been started, or has been stopped"
            raise ColdroomError._from_document(message, {"kind": "not_found"})
        return self.name

    @contextlib.contextmanager
    def _starting(self) -> Iterator[Future[str]]:
        """Starts a sandbox, to be awaited in the block. If the block is left early, or another
        start was quicker, the new sandbox is stopped as soon as it is up."""
        earlier = self.name
        start = in_background(self._start.run)
        try:
            yield start
        except BaseException:
            self._discard(start)
            raise
        if self.name in ("", earlier):
            self.name = start.result()
        else:
            self._discard(start)

    def _discard(self, start: Future[str]) -> None:
        in_background(lambda: Call("stop", [*self._store, start.result()], line).run())

    def _exec(self, words: Sequence[str], streams: Streams, step: Step) -> Call[Result]:
        named = {"max_output": self._max_output, **step}
        given = [*self._store, *flags(named), self._running_name()]
        return Call("exec", [*given, *command(words)], _result, streams, reports=True)

    def _inside(self, path: Path) -> str:
        return f"{self._running_name()}:{os.fspath(path)}"

    def _copy(
        self, source: str, target: str, data: bytes | None = None, **named: object
    ) -> Call[bytes]:
        words = [*self._store, *flags(named), "--", source, target]
        return Call("cp", words, lambda reply: reply.stdout, Streams(data))

    def _published(self) -> Call[dict[int, int]]:
        name = self._running_name()

        def read(reply: Reply) -> dict[int, int]:
            for sandbox in json.loads(reply.stdout)["sandboxes"]:
                if sandbox["name"] == name:
                    ports: list[PublishedPort] = sandbox["published"]
                    return {port["inside"]: port["host"] for port in ports}
            raise ColdroomError._from_document("the sandbox has ended", {"kind": "not_found"})

        return Call("ps", [*self._store, "--json"], read)

    def _allow(self, grants: Grants) -> Call[LateGrant]:
        def read(reply: Reply) -> LateGrant:
            granted: LateGrant = json.loads(reply.stdout)
            for warning in granted["warnings"]:
                log.warning("%s", warning)
            return granted

        return Call("allow", [*self._store, *flags(grants), "--json", self._running_name()], read)

    def _freeze(self) -> Call[str]:
        return Call("freeze", [*self._store, f"--sandbox={self._running_name()}"], line)

    def _stop(self, receipt: Path | None) -> dict[str, Any]:
        """If it is refused, as for the path of `receipt`, the sandbox can still be stopped."""
        name = self._running_name()
        words = [*self._store, *flags({"receipt": receipt}), name]
        self.name = ""
        try:
            return Call("stop", words, lambda reply: dict(reply.report), reports=True).run()
        except ColdroomError as error:
            if error.kind != "not_found":
                self.name = self.name or name
            raise


class Sandbox(_Calls):
    """Use it in a `with` block, or call `start` and `stop`."""

    def start(self) -> Self:
        """Starts the sandbox, unless it is running."""
        if not (self.name and self.name in self._list.run()):
            with self._starting() as start:
                start.result()
        return self

    def exec(
        self,
        words: Sequence[str],
        *,
        input: str | bytes | None = None,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **step: Unpack[Step],
    ) -> Result:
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

    def published(self) -> dict[int, int]:
        """For each published port of the sandbox, its port on the host's loopback."""
        return self._published().run()

    def allow(self, **grants: Unpack[Grants]) -> LateGrant:
        """Grants more, with the checks of a start. Commands that are running see it at once."""
        return self._allow(grants).run()

    def freeze(self) -> str:
        """Freezes the workspace, and gives the candidate's id. All commands wait meanwhile."""
        return self._freeze().run()

    def stop(self, *, receipt: Path | None = None) -> dict[str, Any]:
        """Ends everything inside, and gives the report. A Tester's has the verdict."""
        return self._stop(receipt)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *details: object) -> None:
        if self.name:
            with _leaving(details):
                self.stop()


class AsyncSandbox(_Calls):
    """`Sandbox` for asyncio. Cancelling a command kills it."""

    async def start(self) -> Self:
        """If this is cancelled, the sandbox is stopped as soon as it is up."""
        if not (self.name and self.name in await self._list.run_async()):
            with self._starting() as start:
                await asyncio.wrap_future(start)
        return self

    async def exec(
        self,
        words: Sequence[str],
        *,
        input: str | bytes | None = None,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **step: Unpack[Step],
    ) -> Result:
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

    async def published(self) -> dict[int, int]:
        return await self._published().run_async()

    async def allow(self, **grants: Unpack[Grants]) -> LateGrant:
        return await self._allow(grants).run_async()

    async def freeze(self) -> str:
        return await self._freeze().run_async()

    async def stop(self, *, receipt: Path | None = None) -> dict[str, Any]:
        """If this is cancelled, the sandbox is stopped all the same."""
        return await asyncio.wrap_future(in_background(lambda: self._stop(receipt)))

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *details: object) -> None:
        if self.name:
            with _leaving(details):
                await self.stop()
