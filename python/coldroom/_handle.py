"""Handles of a command that runs in the background, blocking and for asyncio."""

import asyncio
import contextlib
import signal
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Self

from ._job import Job
from ._result import Result

#: Those that `coldroom exec` passes on to its command.
_PASSED_ON = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
)


@dataclass(frozen=True)
class Output:
    """What a command wrote since the last read. It may end within a line, or within a character.

    It is false if that is nothing. On a terminal, all is in `stdout`.
    """

    stdout: bytes
    stderr: bytes

    def __bool__(self) -> bool:
        return bool(self.stdout or self.stderr)


class _Handle:
    """The calls that never wait."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def poll(self) -> Result | None:
        """What `wait` would give, or `None` while the command runs."""
        return self._job.result() if self._job.has_ended() else None

    def close_stdin(self) -> None:
        """Ends the input, after what was written. On a terminal it types Ctrl-D."""
        self._job.end_input()

    def resize(self, rows: int, columns: int) -> None:
        """The command gets SIGWINCH a moment later."""
        self._job.resize((rows, columns))

    def send_signal(self, number: int) -> None:
        """Does nothing once the command has ended."""
        if number not in _PASSED_ON:
            names = ", ".join(known.name for known in _PASSED_ON)
            raise ValueError(f"a command can be sent {names}; for SIGKILL, call `kill`")
        self._job.signal(number)

    def _take(self) -> Output:
        has_ended = self._job.has_ended()
        output = Output(*self._job.take_output())
        if has_ended and not output:
            # The end of the output must not hide that Coldroom failed.
            self._job.result()
        return output

    def _send(self, data: str | bytes) -> None:
        self._job.send(data.encode() if isinstance(data, str) else data)


def _still_running(timeout: float | None) -> TimeoutError:
    return TimeoutError(f"the command is still running after {timeout} seconds")


class Process(_Handle):
    """What `Sandbox.spawn` gives. The end of a `with` block kills the command."""

    def read(self, timeout: float | None = None) -> Output:
        """Waits for output. It is empty at the command's end, or after `timeout` seconds."""
        self._until(self._job.can_be_read, timeout)
        return self._take()

    def write(self, data: str | bytes) -> None:
        """Waits until the pipe has taken it all. Raises BrokenPipeError if the command ends first."""
        self._send(data)
        self._until(self._job.has_sent_all, None)
        self._job.check_sent()

    def wait(self, timeout: float | None = None) -> Result:
        """The result has the output that was not read. A TimeoutError leaves the command running."""
        if not self._until(self._job.has_ended, timeout):
            raise _still_running(timeout)
        return self._job.result()

    def kill(self) -> None:
        """Kills the command and its descendants, unless it has ended."""
        self._job.signal(signal.SIGKILL)
        self._until(self._job.has_ended, None)

    def __iter__(self) -> Iterator[Output]:
        while output := self.read():
            yield output

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.kill()

    def _until(self, is_so: Callable[[], bool], timeout: float | None) -> bool:
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            with self._job.next_change() as change:
                if is_so():
                    return True
                left = None if deadline is None else deadline - time.monotonic()
                if left is not None and left <= 0:
                    return False
                with contextlib.suppress(TimeoutError):
                    change.result(left)


class AsyncProcess(_Handle):
    """`Process` for asyncio. Cancelling a call leaves the command running, and loses no output."""

    async def read(self, timeout: float | None = None) -> Output:
        await self._until(self._job.can_be_read, timeout)
        return self._take()

    async def write(self, data: str | bytes) -> None:
        self._send(data)
        await self._until(self._job.has_sent_all, None)
        self._job.check_sent()

    async def wait(self, timeout: float | None = None) -> Result:
        if not await self._until(self._job.has_ended, timeout):
            raise _still_running(timeout)
        return self._job.result()

    async def kill(self) -> None:
        self._job.signal(signal.SIGKILL)
        await self._until(self._job.has_ended, None)

    async def __aiter__(self) -> AsyncIterator[Output]:
        while output := await self.read():
            yield output

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.kill()

    async def _until(self, is_so: Callable[[], bool], timeout: float | None) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while True:
                    with self._job.next_change() as change:
                        if is_so():
                            return True
                        await asyncio.wrap_future(change)
        return False
