"""What the blocking and the asyncio sandbox share."""

import contextlib
import copy
import json
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Self, TypedDict, Unpack

from ._background import in_background
from ._call import MAX_OUTPUT, Call, Reply, command, line, log
from ._errors import ColdroomError
from ._handle import Process
from ._images import inspection
from ._job import Job
from ._options import Options, Path, flags
from ._process import Streams
from ._result import Result
from .documents import Image, LateGrant, PublishedPort, Role

#: What a command on a terminal is told that it has.
TERM = "xterm-256color"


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
def as_os_error(path: Path) -> Iterator[None]:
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
def leaving(details: tuple[object, ...]) -> Iterator[None]:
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


@contextlib.contextmanager
def unless_ended() -> Iterator[None]:
    try:
        yield
    except ColdroomError as error:
        if error.kind != "not_found":
            raise


class Calls:
    def __init__(
        self,
        workspace: Path | None = ".",
        *,
        role: Role | None = None,
        candidate: str | None = None,
        name: str | None = None,
        idle_timeout: float | str = "24h",
        **options: Unpack[Options],
    ) -> None:
        """With no workspace there is no project. The sandbox ends with this process at the latest."""
        named: dict[str, object] = {"role": role, "name": name, "idle_timeout": idle_timeout}
        if candidate:
            named["candidate"] = candidate
            if workspace not in (".", None):
                log.warning("`workspace` has no effect: this sandbox is on a candidate")
        elif workspace is None:
            named["no_project"] = True
        else:
            named["workspace"] = workspace
        self._set_up(named, options)

    def _set_up(self, named: Mapping[str, object], options: Options) -> None:
        self.name = ""
        self._named = named
        self._options = options
        self._store = flags({"store": options.get("store")})
        self._max_output = options.get("max_output") or MAX_OUTPUT
        self._list = Call("ps", [*self._store, "--json"], _names)
        # A job that runs is held by its thread.
        self._jobs: list[weakref.ref[Job]] = []

    def _start(self) -> Call[str]:
        words = ["--die-with-caller", *flags({**self._named, **self._options})]
        return Call("start", words, line)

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
        start = in_background(self._start().run)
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

    def _spawn(
        self, words: Sequence[str], stdin: bool, terminal: tuple[int, int] | None, step: Step
    ) -> Job:
        if terminal is not None:
            step = {**step, "env": {"TERM": TERM, **(step.get("env") or {})}}
        job = Job(self._exec(words, Streams(), step), stdin, terminal)
        self._jobs.append(weakref.ref(job, self._jobs.remove))
        return job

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

    def _snapshot(self, **named: object) -> Call[str]:
        return Call("snapshot", [*self._store, *flags(named), self._running_name()], line)

    def _unstarted_fork(self, snapshot: str, name: str | None, options: Options) -> Self:
        self._warn_of_project("a fork shares it")
        fork = copy.copy(self)
        fork._set_up({**self._named, "name": name}, {**self._options, **options, "image": snapshot})
        return fork

    def _look_up(self, snapshot: str) -> Call[Image]:
        return inspection(snapshot, self._options.get("store"))

    def _start_next_from(self, image: str | None) -> None:
        self._warn_of_project("a reset leaves it as it is")
        if image is not None:
            self._options = {**self._options, "image": image}

    def _warn_of_project(self, consequence: str) -> None:
        if "workspace" in self._named and self._named["role"] in (None, "developer"):
            log.warning("the project is on the host, and in no snapshot: %s", consequence)

    def _stop(self, receipt: Path | None) -> dict[str, Any]:
        """If it is refused, as for the path of `receipt`, the sandbox can still be stopped."""
        name = self._running_name()
        words = [*self._store, *flags({"receipt": receipt}), name]
        jobs = [job for reference in self._jobs.copy() if (job := reference())]
        self.name = ""
        try:
            report = Call("stop", words, lambda reply: dict(reply.report), reports=True).run()
        except ColdroomError as error:
            if error.kind != "not_found":
                self.name = self.name or name
            raise
        for job in jobs:
            # Its command has died with the sandbox. A failure of its own is for its handle.
            with contextlib.suppress(ColdroomError):
                Process(job).wait()
        return report
