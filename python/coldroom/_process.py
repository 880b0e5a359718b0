"""Runs a program to its end, blocking or in asyncio, and passes on its output as it comes."""

import asyncio
import contextlib
import inspect
import os
import selectors
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from subprocess import PIPE, STDOUT, CompletedProcess

#: Gets each piece of a stream. A piece may end within a line, or within a character. In
#: asyncio it may be an `async def`.
Listener = Callable[[bytes], object]

_PIECE = 1 << 16
_NOT_AWAITED = "a blocking call cannot await a listener: use a plain `def`, or the asyncio call"


@dataclass(frozen=True)
class Streams:
    input: str | bytes | None = None
    on_stdout: Listener | None = None
    on_stderr: Listener | None = None
    #: Whether stderr goes into stdout, in the order of writing.
    merged: bool = False
    #: How many bytes at the end of each stream are kept, if not all.
    keep_last: int | None = None

    def input_bytes(self) -> bytes:
        return self.input.encode() if isinstance(self.input, str) else self.input or b""


class _Output:
    def __init__(self, listener: Listener | None, keep_last: int | None) -> None:
        self._listener = listener
        self._keep_last = keep_last
        self._kept = bytearray()

    def add(self, piece: bytes) -> None:
        answer = self._pass_on(piece)
        if inspect.iscoroutine(answer):
            answer.close()
            raise TypeError(_NOT_AWAITED)

    async def add_async(self, piece: bytes) -> None:
        answer = self._pass_on(piece)
        if inspect.iscoroutine(answer):
            await answer

    def _pass_on(self, piece: bytes) -> object:
        self._kept += piece
        if self._keep_last is not None:
            del self._kept[: -self._keep_last]
        return None if self._listener is None else self._listener(piece)

    def whole(self) -> bytes:
        return bytes(self._kept)


def run(argv: Sequence[str], env: Mapping[str, str], streams: Streams) -> CompletedProcess[bytes]:
    """An exception, such as a listener's, kills the program."""
    if any(map(inspect.iscoroutinefunction, (streams.on_stdout, streams.on_stderr))):
        raise TypeError(_NOT_AWAITED)
    stdout = _Output(streams.on_stdout, streams.keep_last)
    stderr = _Output(streams.on_stderr, streams.keep_last)
    errors = STDOUT if streams.merged else PIPE
    with subprocess.Popen(argv, env=env, stdin=PIPE, stdout=PIPE, stderr=errors) as child:
        try:
            _exchange(child, streams.input_bytes(), stdout, stderr)
            return CompletedProcess(argv, child.wait(), stdout.whole(), stderr.whole())
        finally:
            child.kill()


def _exchange(
    child: subprocess.Popen[bytes], data: bytes, stdout: _Output, stderr: _Output
) -> None:
    assert child.stdin and child.stdout
    unsent = memoryview(data)
    os.set_blocking(child.stdin.fileno(), False)
    with selectors.PollSelector() as selector:
        selector.register(child.stdin, selectors.EVENT_WRITE)
        selector.register(child.stdout, selectors.EVENT_READ, stdout)
        if child.stderr:
            selector.register(child.stderr, selectors.EVENT_READ, stderr)
        while selector.get_map():
            for key, _ in selector.select():
                if key.fileobj is child.stdin:
                    unsent = _send_some(key.fd, unsent)
                    if not unsent:
                        selector.unregister(child.stdin)
                        child.stdin.close()
                elif piece := os.read(key.fd, _PIECE):
                    key.data.add(piece)
                else:
                    selector.unregister(key.fileobj)


def _send_some(pipe: int, data: memoryview) -> memoryview:
    """Gives what is left to send."""
    try:
        return data[os.write(pipe, data) :]
    except BlockingIOError:
        return data
    except BrokenPipeError:
        # A command is free to leave its input unread.
        return data[:0]


async def run_async(
    argv: Sequence[str], env: Mapping[str, str], streams: Streams
) -> CompletedProcess[bytes]:
    """Cancelling it, or a listener's exception, kills the program."""
    stdout = _Output(streams.on_stdout, streams.keep_last)
    stderr = _Output(streams.on_stderr, streams.keep_last)
    errors = STDOUT if streams.merged else PIPE
    child = await asyncio.create_subprocess_exec(
        *argv, env=env, stdin=PIPE, stdout=PIPE, stderr=errors
    )
    assert child.stdin and child.stdout
    tasks = [
        asyncio.create_task(_send(child.stdin, streams.input_bytes())),
        asyncio.create_task(_receive(child.stdout, stdout)),
    ]
    if child.stderr:
        tasks.append(asyncio.create_task(_receive(child.stderr, stderr)))
    try:
        await asyncio.gather(*tasks)
        return CompletedProcess(argv, await child.wait(), stdout.whole(), stderr.whole())
    finally:
        for task in tasks:
            task.cancel()
        if child.returncode is None:
            child.kill()


async def _send(pipe: asyncio.StreamWriter, data: bytes) -> None:
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        if data:
            pipe.write(data)
            await pipe.drain()
    pipe.close()


async def _receive(pipe: asyncio.StreamReader, output: _Output) -> None:
    while piece := await pipe.read(_PIECE):
        await output.add_async(piece)
