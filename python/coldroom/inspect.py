"""The Inspect AI sandbox provider `coldroom`.

Its configuration is nothing, for the host's tools; an image reference; a Dockerfile; a Compose file
with one service; or a `.toml` policy file.
"""

import errno
import os
import posixpath
import tempfile
from pathlib import Path
from typing import Any, Literal, Self, overload

from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxUserUnsupportedError,
    is_dockerfile,
    parse_compose_yaml,
    sandboxenv,
)

from ._compose import Service, service_of
from ._container import INTERNET, NO_PROXY, build, enter, start_as_docker_does
from ._errors import ColdroomError
from ._images import inspect_image_async
from ._sandbox import AsyncSandbox
from .documents import Image

KINDS = "an image reference, a Dockerfile, a Compose file with one service, or a `.toml` policy"
HOME = "/coldroom/home"
CANNOT_EXECUTE = 126
AGENT = "agent"
ADD_AGENT = f"""echo {AGENT}:x:1000:1000::{HOME}:/bin/bash >> /etc/passwd
echo {AGENT}:x:1000: >> /etc/group; chown -R 1000:1000 {HOME}"""


@sandboxenv(name="coldroom")
class ColdroomEnvironment(SandboxEnvironment):
    def __init__(self, config: str | Service | None) -> None:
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
        elif isinstance(config, Service):
            self._folder = config.folder or "."
            self._user = config.user
            self.sandbox = AsyncSandbox(None, **config.options)
        elif config.lower().endswith(".toml"):
            self._workspace = tempfile.TemporaryDirectory(prefix="coldroom-inspect-")
            self.sandbox = AsyncSandbox(self._workspace.name, policy=config)
        else:
            self.sandbox = AsyncSandbox(None, image=config, writable_root=True)

    @classmethod
    def is_docker_compatible(cls) -> bool:
        """It has no `config_files`: with no configuration, a task gets the host's tools."""
        return True

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> ComposeConfig:
        return ComposeConfig.model_validate(config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        described = _described(config, metadata)
        if isinstance(described, Service):
            return {"default": await cls._start_service(described)}
        environment = cls(described)
        await environment.sandbox.start()
        if environment._user:
            await environment.sandbox.exec(["sh", "-ec", ADD_AGENT])
        return {"default": environment}

    @classmethod
    async def _start_service(cls, service: Service) -> Self:
        if service.context is not None:
            # `network_mode` is about the run. A build has the internet, as it has in Docker.
            service.image = await build(
                service.context, service.dockerfile, allow_hosts=[INTERNET], env=NO_PROXY
            )
        assert service.image
        image = await inspect_image_async(service.image)
        service.options["image"] = image["digest"]
        service.options["writable_root"] = True
        start_as_docker_does(service.options, image)
        environment = cls(service)
        sandbox = await environment.sandbox.start()
        try:
            await _run_main_process(sandbox, service, image)
        except BaseException:
            await sandbox.stop()
            raise
        return environment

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


def _described(
    config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
) -> str | Service | None:
    """A string that is left as it is names a policy file or an image."""
    if isinstance(config, ComposeConfig):
        return service_of(config, Path(), metadata)
    if not isinstance(config, str | None):
        raise TypeError(f"coldroom's configuration is {KINDS}")
    if config is None or config.lower().endswith(".toml"):
        return config
    path = Path(config)
    if path.suffix.lower() in (".yaml", ".yml"):
        return service_of(parse_compose_yaml(config), path.parent, metadata)
    if is_dockerfile(config) or path.name == "Containerfile":
        return Service(context=path.parent, dockerfile=path, is_idle=True)
    if not path.is_absolute():
        return config
    # Inspect makes a path of any string that names something in the task's directory.
    if (path / "Dockerfile").is_file():
        return Service(context=path, dockerfile=path / "Dockerfile", is_idle=True)
    raise ValueError(
        f"coldroom cannot use {config}: its configuration is {KINDS}. For an image that is "
        "named like a file of the task, add its tag, such as `:latest`"
    )


async def _run_main_process(sandbox: AsyncSandbox, service: Service, image: Image) -> None:
    if service.folder:
        await sandbox.exec(["mkdir", "-p", "--", service.folder], user="0")
    entrypoint = image["entrypoint"] if service.entrypoint is None else service.entrypoint
    command = service.command
    if command is None:
        command = image["cmd"] if service.entrypoint is None else []
    if service.is_idle:
        if entrypoint:
            await enter(sandbox, entrypoint, service.folder, service.user)
    elif words := [*entrypoint, *command]:
        await sandbox.spawn(words, cwd=service.folder, user=service.user, max_output=1)
