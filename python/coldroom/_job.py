"""A call of `coldroom exec` that runs in the background.

One thread moves its streams, so the command never waits for a reader. That thread also reaps the
program and closes every descriptor. Nothing here blocks: to wait, use `next_change`.
"""

import contextlib
import errno
import os
import select
import signal
import subprocess
import tempfile
import termios
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from ._call import Call
from ._result import Result

_PIECE = 1 << 16
#: How much of the last output is kept to explain a failure of Coldroom's own.
_LAST_WORDS = 4096
_END_OF_INPUT = b"\x04"
_LOCAL_MODES = 3
_TERMINAL_POLL_MS = 2
_LARGEST_SIDE = 0xFFFF


class Job:
    def __init__(self, call: Call[Result], stdin: bool, size: tuple[int, int] | None) -> None:
        self._call = call
        self._lock = threading.Lock()
        self._waiters: set[Future[None]] = set()
        self._unread = (bytearray(), bytearray())
        self._unsent = bytearray()
        self._last_words = b""
        self._is_terminal = size is not None
        self._takes_input = stdin or self._is_terminal
        self._ending: Result | Exception | None = None
        self._started = time.monotonic()
        self._counts = [0, 0]
        with contextlib.ExitStack() as owned:
            self._folder = owned.enter_context(tempfile.TemporaryDirectory(prefix="coldroom-"))
            self._wake = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
            owned.callback(os.close, self._wake)
            if size is None:
                self._start_on_pipes(owned)
            else:
                self._start_on_terminal(size, owned)
            self._owned = owned.pop_all()
        self._thread = threading.Thread(target=self._run, name="coldroom-job", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            self._owned.close()
            raise

    def _start(self, ends: tuple[int, int, int], owned: contextlib.ExitStack) -> None:
        # In a session of its own, the keys of the caller's terminal do not reach it.
        self._child = subprocess.Popen(
            self._call.prepare(self._folder),
            env=self._call.environment(self._folder),
            stdin=ends[0],
            stdout=ends[1],
            stderr=ends[2],
            start_new_session=True,
        )
        owned.enter_context(self._child)
        owned.callback(self._child.kill)

    def _start_on_pipes(self, owned: contextlib.ExitStack) -> None:
        stdin = subprocess.PIPE if self._takes_input else subprocess.DEVNULL
        self._start((stdin, subprocess.PIPE, subprocess.PIPE), owned)
        assert self._child.stdout and self._child.stderr
        self._outputs = [self._child.stdout.fileno(), self._child.stderr.fileno()]
        self._input = self._child.stdin.fileno() if self._child.stdin else None
        if self._input is not None:
            os.set_blocking(self._input, False)

    def _start_on_terminal(self, size: tuple[int, int], owned: contextlib.ExitStack) -> None:
        master, slave = os.openpty()
        owned.callback(os.close, master)
        try:
            _set_size(master, size)
            self._start((slave, slave, slave), owned)
        finally:
            os.close(slave)
        os.set_blocking(master, False)
        self._outputs = [master]
        self._input = master

    @contextlib.contextmanager
    def next_change(self) -> Iterator[Future[None]]:
        """A future for the next output, input taken or end. Look at the state after entering."""
        change: Future[None] = Future()
        change.set_running_or_notify_cancel()
        with self._lock:
            self._waiters.add(change)
        try:
            yield change
        finally:
            with self._lock:
                self._waiters.discard(change)

    def has_ended(self) -> bool:
        if self._ending is None:
            return False
        # It has nothing left to do but to tell the waiters.
        self._thread.join()
        return True

    def can_be_read(self) -> bool:
        return any(self._unread) or self.has_ended()

    def has_sent_all(self) -> bool:
        return not self._unsent or self.has_ended()

    def take_output(self) -> tuple[bytes, bytes]:
        with self._lock:
            stdout, stderr = map(bytes, self._unread)
            self._unread = (bytearray(), bytearray())
        return stdout, stderr

    def result(self) -> Result:
        """Once it has ended. The result has the output that was not taken."""
        ending = self._ending
        assert ending is not None
        if isinstance(ending, Exception):
            raise ending
        stdout, stderr = map(bytes, self._unread)
        return Result(ending.returncode, stdout, stderr, ending.report)

    def send(self, data: bytes) -> None:
        with self._lock:
            if not self._takes_input:
                raise ValueError("the command takes no input: it needs `stdin=True`, and no close")
            if self._ending is not None:
                raise _broken_pipe()
            self._unsent += data
            os.eventfd_write(self._wake, 1)

    def check_sent(self) -> None:
        if self._unsent:
            raise _broken_pipe()

    def end_input(self) -> None:
        with self._lock:
            if self._ending is None:
                if self._is_terminal:
                    self._unsent += _END_OF_INPUT
                else:
                    self._takes_input = False
                os.eventfd_write(self._wake, 1)

    def resize(self, size: tuple[int, int]) -> None:
        if not self._is_terminal:
            raise ValueError("the command has no terminal: it needs `terminal=(ROWS, COLUMNS)`")
        with self._lock:
            if self._ending is None:
                _set_size(self._outputs[0], size)
                self._child.send_signal(signal.SIGWINCH)

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def _run(self) -> None:
        ending: Result | Exception
        try:
            self._exchange()
            ending = self._finish(self._child.wait())
        except Exception as error:  # noqa: BLE001 - it is raised where the result is read
            ending = error
        with self._lock:
            try:
                self._owned.close()
            finally:
                self._ending = ending
        self._announce()

    def _exchange(self) -> None:
        open_outputs = set(self._outputs)
        while open_outputs:
            for descriptor, events in self._poll(open_outputs):
                if descriptor == self._wake:
                    os.eventfd_read(self._wake)
                    continue
                if descriptor == self._input and events & (select.POLLOUT | select.POLLERR):
                    self._send_some(descriptor)
                is_readable = descriptor in open_outputs and events & ~select.POLLOUT
                if is_readable and not self._receive_some(descriptor):
                    open_outputs.remove(descriptor)
            self._announce()

    def _poll(self, open_outputs: set[int]) -> list[tuple[int, int]]:
        wanted = dict.fromkeys([self._wake, *open_outputs], select.POLLIN)
        timeout = None
        with self._lock:
            if self._input is not None and self._unsent:
                if self._would_edit_input(self._input):
                    timeout = _TERMINAL_POLL_MS
                else:
                    wanted[self._input] = wanted.get(self._input, 0) | select.POLLOUT
            elif not self._takes_input:
                self._close_input()
        poll = select.poll()
        for descriptor, events in wanted.items():
            poll.register(descriptor, events)
        return poll.poll(timeout)

    def _would_edit_input(self, descriptor: int) -> bool:
        """Until the program has made our terminal raw, that would echo keys and act on them."""
        if not self._is_terminal:
            return False
        return bool(termios.tcgetattr(descriptor)[_LOCAL_MODES] & termios.ICANON)

    def _close_input(self) -> None:
        self._input = None
        if self._child.stdin:
            self._child.stdin.close()

    def _send_some(self, descriptor: int) -> None:
        with self._lock:
            try:
                del self._unsent[: os.write(descriptor, self._unsent[:_PIECE])]
            except BlockingIOError:
                pass
            except OSError:
                # The program is ending. What is unsent tells the writer so.
                self._close_input()

    def _receive_some(self, descriptor: int) -> bool:
        """False at the stream's end."""
        try:
            piece = os.read(descriptor, _PIECE)
        except BlockingIOError:
            return True
        except OSError as error:
            # That is how a terminal ends.
            if error.errno != errno.EIO:
                raise
            return False
        stream = self._outputs.index(descriptor)
        self._counts[stream] += len(piece)
        if descriptor == self._outputs[-1]:
            self._last_words = (self._last_words + piece)[-_LAST_WORDS:]
        with self._lock:
            self._unread[stream].extend(piece)
        return bool(piece)

    def _announce(self) -> None:
        with self._lock:
            waiters, self._waiters = self._waiters, set()
        for waiter in waiters:
            waiter.set_result(None)

    def _finish(self, status: int) -> Result:
        if status < 0:
            return Result(128 - status, b"", b"", self._report_of_kill(-status))
        done = subprocess.CompletedProcess(self._child.args, status, b"", self._last_words)
        return self._call.finish(self._folder, done)

    def _report_of_kill(self, number: int) -> dict[str, Any]:
        """The program died with its command, and wrote no report. This is what was seen of it."""
        stdout, stderr = ({"bytes": count, "cut": False} for count in self._counts)
        return {
            "version": 1,
            "outcome": {"kind": "signaled", "signal": number},
            "cancelled": True,
            "duration_ms": round((time.monotonic() - self._started) * 1000),
            "limits_hit": [],
            "warnings": ["the command was killed: its limits, and whether it ran, are not known"],
            "stdout": stdout,
            "stderr": stderr,
            "executed": True,
        }


def _set_size(terminal: int, size: tuple[int, int]) -> None:
    is_pair = isinstance(size, tuple | list) and len(size) == 2
    if not (is_pair and all(0 < side <= _LARGEST_SIDE for side in size)):
        raise ValueError(f"a terminal's size is (ROWS, COLUMNS), each from 1 to {_LARGEST_SIDE}")
    termios.tcsetwinsize(terminal, size)


def _broken_pipe() -> BrokenPipeError:
    return BrokenPipeError(errno.EPIPE, "the command has ended")
