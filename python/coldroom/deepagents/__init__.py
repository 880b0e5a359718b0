"""A backend for deepagents: `create_deep_agent(backend=Backend(sandbox))`."""

import errno

from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileOperationError,
    FileUploadResponse,
)
from deepagents.backends.sandbox import BaseSandbox

from .._call import Call
from .._process import Streams
from .._result import Result
from .._sandbox import Sandbox

__all__ = ["Backend"]

_ERRORS: dict[int | None, FileOperationError] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.EINVAL: "invalid_path",
}
#: The kernel takes no longer argument.
_LONGEST_WORD = (128 << 10) - 1
#: Runs a script that comes as input. The script itself gets none.
_FROM_INPUT = ["sh", "-c", 'script=$(cat); exec < /dev/null; eval "$script"']


class Backend(BaseSandbox):
    """The agent's shell and files are those of `sandbox`, which needs `sh` and `python3`."""

    def __init__(self, sandbox: Sandbox, *, timeout: int = 1800, cwd: str | None = None) -> None:
        """The caller starts and stops the sandbox. `timeout` is for a command that names none."""
        self.sandbox = sandbox
        self._timeout = timeout
        self._cwd = cwd

    @property
    def id(self) -> str:
        return self.sandbox.name

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        if "\0" in command:
            return _HAS_NUL
        return _response(self._call(command, timeout).run())

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Cancelling it kills the command."""
        if "\0" in command:
            return _HAS_NUL
        return _response(await self._call(command, timeout).run_async())

    def _call(self, command: str, timeout: int | None) -> Call[Result]:
        script = command.encode(errors="replace")
        if len(script) > _LONGEST_WORD:
            words, streams = _FROM_INPUT, Streams(script, merged=True)
        else:
            words, streams = ["sh", "-c", script.decode()], Streams(merged=True)
        # To deepagents, 0 means no timeout.
        seconds = self._timeout if timeout is None else timeout
        return self.sandbox._exec(words, streams, {"timeout": seconds or None, "cwd": self._cwd})

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [FileUploadResponse(path, self._upload(path, data)) for path, data in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, data: bytes) -> str | None:
        if not _is_valid(path):
            return "invalid_path"
        try:
            self.sandbox.write_file(path, data)
        except OSError as error:
            return _in_words(error)
        return None

    def _download(self, path: str) -> FileDownloadResponse:
        if not _is_valid(path):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            return FileDownloadResponse(path, self.sandbox.read_file(path))
        except OSError as error:
            return FileDownloadResponse(path, error=_in_words(error))


_HAS_NUL = ExecuteResponse("Error: a command cannot hold a NUL character.", 1)


def _response(result: Result) -> ExecuteResponse:
    notes = [] if result.report["executed"] else list(result.report["warnings"])
    if result.timed_out:
        notes.append("The command was killed: its time was up.")
    if result.out_of_memory:
        notes.append("The command was killed: it ran out of memory.")
    output = "\n".join([result.stdout.decode(errors="replace"), *notes])
    return ExecuteResponse(output, result.returncode, "output" in result.limits_hit)


def _is_valid(path: str) -> bool:
    return path.startswith("/") and "\0" not in path


def _in_words(error: OSError) -> str:
    return _ERRORS.get(error.errno, str(error))
