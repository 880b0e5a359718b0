"""A sandbox that stays up for many commands."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any, Self, Unpack

from ._background import in_background
from ._handle import AsyncProcess, Process
from ._options import Options, Path
from ._process import Listener, Streams
from ._result import Result
from ._sandbox_calls import Calls, Grants, Step, as_os_error, leaving, unless_ended
from .documents import LateGrant

#: The largest file that `read_file` takes, unless it is told otherwise.
MAX_FILE = 100 << 20


class Sandbox(Calls):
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
        merge_stderr: bool = False,
        **step: Unpack[Step],
    ) -> Result:
        """Runs a command. A timeout kills it and its descendants, and nothing else."""
        return self._exec(words, Streams(input, on_stdout, on_stderr, merge_stderr), step).run()

    def spawn(
        self,
        words: Sequence[str],
        *,
        stdin: bool = False,
        terminal: tuple[int, int] | None = None,
        **step: Unpack[Step],
    ) -> Process:
        """Starts a command in the background. It ends with the sandbox at the latest.

        It can be written to with `stdin`, or with a `terminal` of so many rows and columns.
        """
        return Process(self._spawn(words, stdin, terminal, step))

    def read_file(self, path: Path, *, limit: int = MAX_FILE, user: str | None = None) -> bytes:
        """Reads with the sandbox's own view and rights. It raises OSError, with EFBIG past `limit`."""
        with as_os_error(path):
            return self._copy(self._inside(path), "-", max_bytes=limit, user=user).run()

    def write_file(self, path: Path, data: bytes, *, user: str | None = None) -> None:
        """Writes with the sandbox's own view and rights, and makes the folders above."""
        with as_os_error(path):
            self._copy("-", self._inside(path), data, user=user).run()

    def copy_in(self, source: Path, target: Path, *, user: str | None = None) -> None:
        self._copy(os.path.abspath(source), self._inside(target), user=user).run()

    def copy_out(self, source: Path, target: Path, *, user: str | None = None) -> None:
        self._copy(self._inside(source), os.path.abspath(target), user=user).run()

    def published(self) -> dict[int, int]:
        """For each published port of the sandbox, its port on the host's loopback."""
        return self._published().run()

    def allow(self, **grants: Unpack[Grants]) -> LateGrant:
        """Grants more, with the checks of a start. Commands that are running see it at once."""
        return self._allow(grants).run()

    def freeze(self) -> str:
        """Freezes the workspace, and gives the candidate's id. All commands wait meanwhile."""
        return self._freeze().run()

    def snapshot(self, *, tag: str | None = None) -> str:
        """Stores a machine's root as an image, and gives its digest. It holds no process."""
        return self._snapshot(tag=tag).run()

    def fork(self, *, name: str | None = None, **options: Unpack[Options]) -> Self:
        """Starts another sandbox from a snapshot of this one. `options` replace this one's."""
        snapshot = self._snapshot(temporary=True).run()
        return self._unstarted_fork(snapshot, name, options).start()

    def reset(self, snapshot: str | None = None) -> None:
        """Stops, and starts again from `snapshot`, or else from the image it last started from."""
        # A wrong name must not cost the sandbox.
        image = None if snapshot is None else self._look_up(snapshot).run()["digest"]
        with unless_ended():
            report = self.stop()
            image = image or report["enforced"]["image"]
        self._start_next_from(image)
        self.start()

    def stop(self, *, receipt: Path | None = None) -> dict[str, Any]:
        """Ends everything inside, and gives the report. A Tester's has the verdict."""
        return self._stop(receipt)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *details: object) -> None:
        if self.name:
            with leaving(details):
                self.stop()


class AsyncSandbox(Calls):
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
        merge_stderr: bool = False,
        **step: Unpack[Step],
    ) -> Result:
        streams = Streams(input, on_stdout, on_stderr, merge_stderr)
        return await self._exec(words, streams, step).run_async()

    async def spawn(
        self,
        words: Sequence[str],
        *,
        stdin: bool = False,
        terminal: tuple[int, int] | None = None,
        **step: Unpack[Step],
    ) -> AsyncProcess:
        return AsyncProcess(self._spawn(words, stdin, terminal, step))

    async def read_file(
        self, path: Path, *, limit: int = MAX_FILE, user: str | None = None
    ) -> bytes:
        with as_os_error(path):
            return await self._copy(self._inside(path), "-", max_bytes=limit, user=user).run_async()

    async def write_file(self, path: Path, data: bytes, *, user: str | None = None) -> None:
        with as_os_error(path):
            await self._copy("-", self._inside(path), data, user=user).run_async()

    async def copy_in(self, source: Path, target: Path, *, user: str | None = None) -> None:
        await self._copy(os.path.abspath(source), self._inside(target), user=user).run_async()

    async def copy_out(self, source: Path, target: Path, *, user: str | None = None) -> None:
        await self._copy(self._inside(source), os.path.abspath(target), user=user).run_async()

    async def published(self) -> dict[int, int]:
        return await self._published().run_async()

    async def allow(self, **grants: Unpack[Grants]) -> LateGrant:
        return await self._allow(grants).run_async()

    async def freeze(self) -> str:
        return await self._freeze().run_async()

    async def snapshot(self, *, tag: str | None = None) -> str:
        return await self._snapshot(tag=tag).run_async()

    async def fork(self, *, name: str | None = None, **options: Unpack[Options]) -> Self:
        snapshot = await self._snapshot(temporary=True).run_async()
        return await self._unstarted_fork(snapshot, name, options).start()

    async def reset(self, snapshot: str | None = None) -> None:
        image = None if snapshot is None else (await self._look_up(snapshot).run_async())["digest"]
        with unless_ended():
            report = await self.stop()
            image = image or report["enforced"]["image"]
        self._start_next_from(image)
        await self.start()

    async def stop(self, *, receipt: Path | None = None) -> dict[str, Any]:
        """If this is cancelled, the sandbox is stopped all the same."""
        return await asyncio.wrap_future(in_background(lambda: self._stop(receipt)))

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *details: object) -> None:
        if self.name:
            with leaving(details):
                await self.stop()
