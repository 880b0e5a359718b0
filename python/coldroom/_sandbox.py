"""A sandbox that stays up for many commands."""

import errno
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

from ._call import MAX_OUTPUT, Call, Result, command, line, whole
from ._options import Options, Path, Role, flags

#: The largest file that `read_file` takes, unless it is told otherwise.
MAX_FILE = 100 << 20

# Each script names a common fault by its errno, since messages differ by language and by shell.
_READ = f"""[ -d "$1" ] && exit {errno.EISDIR}; [ -e "$1" ] || exit {errno.ENOENT}
[ -r "$1" ] || exit {errno.EACCES}; head -c "$2" < "$1" || exit {errno.EIO}"""
_WRITE = f"""[ -d "$1" ] && exit {errno.EISDIR}
mkdir -p -- "$(dirname -- "$1")" && true > "$1" || exit {errno.EACCES}
cat > "$1" || exit {errno.EIO}"""


class Step(TypedDict, total=False):
    """What one command may set for itself."""

    cwd: Path | None
    env: Mapping[str, str] | None
    user: str | None
    timeout: float | None
    max_output: int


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
        place = (
            {"candidate": candidate}
            if candidate
            else {"workspace": workspace, "no_project": workspace is None}
        )
        named = {"role": role, "idle_timeout": idle_timeout, "die_with_caller": True}
        self._start = Call("start", flags({**named, **place, **options}), line)

    def _exec(self, words: Sequence[str], input: str | bytes | None, step: Step) -> Call[Result]:
        given = [*self._store, *flags({"max_output": MAX_OUTPUT, **step}), self.name]
        return Call("exec", [*given, *command(words)], whole, input, reports=True)

    def _file(self, path: Path, data: bytes | None, limit: int, user: str | None) -> Call[bytes]:
        def checked(result: Result) -> bytes:
            code = errno.EFBIG if len(result.stdout) > limit else result.returncode
            if code != 0:
                detail = result.stderr.decode(errors="replace").strip()
                raise OSError(code, f"{os.strerror(code)} {detail}".strip(), os.fspath(path))
            return result.stdout

        words = [
            "/bin/sh",
            "-c",
            _READ if data is None else _WRITE,
            "sh",
            os.fspath(path),
            str(limit + 1),
        ]
        step = Step(
            user=user,
            max_output=limit + 4096,
            env={"PATH": "/usr/bin:/bin:/run/current-system/sw/bin"},
        )
        return Call("exec", self._exec(words, data, step).words, checked, data, reports=True)

    def _copy(self, source: str, target: str) -> Call[str]:
        return Call("cp", [*self._store, "--", source, target], line)

    def _freeze(self) -> Call[str]:
        return Call("freeze", [*self._store, f"--sandbox={self.name}"], line)

    def _stop(self, receipt: Path | None) -> Call[dict[str, Any]]:
        name, self.name = self.name, ""
        words = [*self._store, *flags({"receipt": receipt}), name]
        return Call("stop", words, lambda result: result.report, reports=True)


class Sandbox(_Calls):
    """Use it in a `with` block, or call `start` and `stop`."""

    def start(self) -> Self:
        self.name = self._start.run()
        return self

    def exec(
        self, words: Sequence[str], *, input: str | bytes | None = None, **step: Unpack[Step]
    ) -> Result:
        """Runs a command. A timeout kills it and its descendants, and nothing else."""
        return self._exec(words, input, step).run()

    def read_file(self, path: Path, *, limit: int = MAX_FILE, user: str | None = None) -> bytes:
        """Reads with the sandbox's own view and rights. It raises OSError, with EFBIG past `limit`."""
        return self._file(path, None, limit, user).run()

    def write_file(self, path: Path, data: bytes, *, user: str | None = None) -> None:
        """Writes with the sandbox's own view and rights, and makes the folders above."""
        self._file(path, data, 0, user).run()

    def copy_in(self, source: Path, target: Path) -> None:
        self._copy(os.path.abspath(source), f"{self.name}:{target}").run()

    def copy_out(self, source: Path, target: Path) -> None:
        self._copy(f"{self.name}:{source}", os.path.abspath(target)).run()

    def freeze(self) -> str:
        """Freezes the workspace, and gives the candidate's id. All commands wait meanwhile."""
        return self._freeze().run()

    def stop(self, *, receipt: Path | None = None) -> dict[str, Any]:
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
        self, words: Sequence[str], *, input: str | bytes | None = None, **step: Unpack[Step]
    ) -> Result:
        return await self._exec(words, input, step).run_async()

    async def read_file(
        self, path: Path, *, limit: int = MAX_FILE, user: str | None = None
    ) -> bytes:
        return await self._file(path, None, limit, user).run_async()

    async def write_file(self, path: Path, data: bytes, *, user: str | None = None) -> None:
        await self._file(path, data, 0, user).run_async()

    async def copy_in(self, source: Path, target: Path) -> None:
        await self._copy(os.path.abspath(source), f"{self.name}:{target}").run_async()

    async def copy_out(self, source: Path, target: Path) -> None:
        await self._copy(f"{self.name}:{source}", os.path.abspath(target)).run_async()

    async def freeze(self) -> str:
        return await self._freeze().run_async()

    async def stop(self, *, receipt: Path | None = None) -> dict[str, Any]:
        return await self._stop(receipt).run_async()

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *_: object) -> None:
        if self.name:
            await self.stop()
