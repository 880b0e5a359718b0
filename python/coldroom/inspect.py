"""The Inspect AI sandbox provider `coldroom`.

Its configuration is nothing, for the host's tools; an image reference; or a `.toml` policy file.
"""

import errno
import os
import posixpath
import tempfile
from typing import Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from ._errors import ColdroomError
from ._sandbox import AsyncSandbox

HOME = "/coldroom/home"
CANNOT_EXECUTE = 126
AGENT = "agent"
ADD_AGENT = f"""echo {AGENT}:x:1000:1000::{HOME}:/bin/bash >> /etc/passwd
echo {AGENT}:x:1000: >> /etc/group; chown -R 1000:1000 {HOME}"""


@sandboxenv(name="coldroom")
class ColdroomEnvironment(SandboxEnvironment):
    def __init__(self, config: str | None) -> None:
        super().__init__()
        self._folder = "."
        self._user: str | None = None
        self._workspace: tempfile.TemporaryDirectory[str] | None = None
        if config is None:
            # Only root has ids to spare, so only then can a task add users or ask for root.
            is_root = os.geteuid() == 0
            self._folder = HOME
            self._user = AGENT if is_root else None
            self.sandbox = AsyncSandbox(None, writable_root=is_root)
        elif config.lower().endswith(".toml"):
            self._workspace = tempfile.TemporaryDirectory(prefix="coldroom-inspect-")
            self.sandbox = AsyncSandbox(self._workspace.name, policy=config)
        else:
            self.sandbox = AsyncSandbox(None, image=config, writable_root=True)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if not isinstance(config, str | None):
            raise TypeError("coldroom's configuration is an image reference or a policy file")
        environment = cls(config)
        await environment.sandbox.start()
        if environment._user:
            await environment.sandbox.exec(["sh", "-ec", ADD_AGENT])
        return {"default": environment}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            own = environment.as_type(ColdroomEnvironment)
            await own.sandbox.stop()
            if own._workspace:
                own._workspace.cleanup()

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        try:
            result = await self.sandbox.exec(
                cmd,
                input=input,
                cwd=self._path(cwd or "."),
                env=env,
                user=user or self._user,
                timeout=timeout,
                max_output=limit,
            )
        except ColdroomError as error:
            raise _for_inspect(error) from None
        stdout = result.stdout.decode(errors="replace")
        not_run = "" if result.report["executed"] else " ".join(result.report["warnings"])
        if result.timed_out:
            raise TimeoutError(f"the command did not end within {timeout} seconds")
        if not result.report["executed"] and result.returncode == CANNOT_EXECUTE:
            raise PermissionError(not_run)
        if "output" in result.limits_hit:
            raise OutputLimitExceededError(
                SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, stdout
            )
        stderr = result.stderr.decode(errors="replace") + not_run
        return ExecResult(result.success, result.returncode, stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        data = contents.encode() if isinstance(contents, str) else contents
        try:
            await self.sandbox.write_file(self._path(file), data, user=user or self._user)
        except ColdroomError as error:
            raise _for_inspect(error) from None

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            data = await self.sandbox.read_file(
                self._path(file), limit=limit, user=user or self._user
            )
        except ColdroomError as error:
            raise _for_inspect(error) from None
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            raise OutputLimitExceededError(
                SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None
            ) from None
        return data.decode() if text else data

    def _path(self, path: str) -> str:
        return posixpath.join(self._folder, path)


def _for_inspect(error: ColdroomError) -> Exception:
    return SandboxUserUnsupportedError(str(error)) if error.argument == "user" else error
