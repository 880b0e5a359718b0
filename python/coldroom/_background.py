"""Work that goes on to its end, even if whoever waits for it is cancelled or interrupted."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    """The future cannot be cancelled. The thread does not keep this process alive."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def settle() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001 - it is raised where the future is read
            future.set_exception(error)

    threading.Thread(target=settle, name="coldroom", daemon=True).start()
    return future
