"""What Docker does for a container, for the orchestrators whose tasks expect that."""

import asyncio
import contextlib
import os
import weakref
from collections.abc import Sequence
from typing import Unpack

from ._errors import ColdroomError
from ._handle import AsyncProcess
from ._images import build_image_async
from ._options import Options, Path
from ._sandbox import AsyncSandbox
from .documents import Image

#: Every name and every public address, on every port.
INTERNET = "*:*"
#: A container has no proxy. With one, the names in its /etc/hosts would be looked up outside, and
#: so would `localhost` by programs that ignore `no_proxy`.
NO_PROXY = ["http_proxy=", "https_proxy=", "HTTP_PROXY=", "HTTPS_PROXY="]

_READY = "coldroom: the entrypoint has started its command"
_IDLE = ["sh", "-c", f"echo {_READY}; exec sleep infinity"]
#: In seconds. An entrypoint that is itself a server never starts its command.
_LONGEST_ENTRY = 5
_QUOTED = 4096
#: Nobody reads what an entrypoint writes later.
_KEPT = 1 << 20

_builds: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()


async def build(directory: Path, file: Path | None, **options: Unpack[Options]) -> str:
    """Builds of one directory take turns, so that all but the first come from the cache."""
    turn = _builds.setdefault(os.path.abspath(directory), asyncio.Lock())
    async with turn:
        return await build_image_async(directory, file=file, **options)


def start_as_docker_does(options: Options, image: Image) -> None:
    """An image that names no directory starts at its root, and gets no /workspace."""
    if not image["working_dir"]:
        options["workdir"] = "/"


async def enter(
    sandbox: AsyncSandbox,
    entrypoint: Sequence[str],
    cwd: str | None = None,
    user: str | None = None,
) -> AsyncProcess:
    """Runs an entrypoint with a command that only waits, and gives it time to get that far."""
    process = await sandbox.spawn([*entrypoint, *_IDLE], cwd=cwd, user=user, max_output=_KEPT)
    said = b""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LONGEST_ENTRY):
            async for output in process:
                said = said[-_QUOTED:] + output.stderr + output.stdout
                if _READY.encode() in said:
                    return process
    if (result := process.poll()) is None:
        return process
    detail = [said[-_QUOTED:].decode(errors="replace").strip(), *result.report["warnings"]]
    raise ColdroomError(
        f"the entrypoint {list(entrypoint)} ended with {result.returncode}, which stops a "
        f"container: {' '.join(detail)!r}"
    )
