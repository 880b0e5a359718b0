"""A Harbor environment is a machine. Where Harbor leaves a choice, it does as Docker does."""

import codecs
import contextlib
import os
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult, SandboxBuildFailedError
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.models.task.config import NetworkPolicy
from harbor.models.trial.config import ResourceMode

from .. import _container
from .._binary import find_binary
from .._errors import ColdroomError
from .._handle import AsyncProcess
from .._images import inspect_image_async
from .._options import Options, flags
from .._process import Listener
from .._sandbox import AsyncSandbox
from .._sandbox_calls import unless_ended
from ..documents import Image
from . import _transfer
from ._settings import Settings

#: How much of one command's output is kept.
MAX_OUTPUT = 256 << 20
_CANNOT_EXECUTE = 126
_MEBIBYTE = 1 << 20


class Environment(BaseEnvironment):
    options_model = Settings
    options: Settings

    _sandbox: AsyncSandbox | None = None
    _entrypoint: AsyncProcess | None = None

    @staticmethod
    def type() -> str:
        return "coldroom"

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        super().preflight(kwargs)
        try:
            find_binary()
        except FileNotFoundError as error:
            raise SystemExit(str(error)) from None

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        # A change of policy is not among them: no grant can be taken back from a running sandbox.
        return EnvironmentCapabilities(
            gpus=True,
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv6_addresses=True,
            network_allowlist_ipv4_cidrs=True,
            network_allowlist_ipv6_cidrs=True,
        )

    @property
    def sandbox(self) -> AsyncSandbox:
        """The running machine, for its `snapshot` and `fork`."""
        if self._sandbox is None:
            raise ColdroomError("the environment is not running")
        return self._sandbox

    def _validate_definition(self) -> None:
        image = self.task_env_config.docker_image
        require_agent_environment_definition(self.environment_dir, docker_image=image)

    async def start(self, force_build: bool) -> None:
        # Refused here, it fails one trial. In the constructor it would end the whole job.
        if (compose := self.environment_dir / COMPOSE_FILE_NAME).exists():
            raise SandboxBuildFailedError(
                f"Coldroom does not run Docker Compose tasks, and this one has {compose}: "
                "describe one container with a Dockerfile or `docker_image`"
            )
        await self.stop(delete=False)
        options = self._policy()
        await self._check_limits(options)
        image = await self._image(force_build)
        options["image"] = image["digest"]
        _container.start_as_docker_does(options, image)
        self._sandbox = AsyncSandbox(None, **options)
        try:
            await self._sandbox.start()
            await self._set_up(image)
        except BaseException:
            await self.stop(delete=False)
            raise

    async def _set_up(self, image: Image) -> None:
        if workdir := self.task_env_config.workdir:
            await self.sandbox.exec(["mkdir", "-p", "--", workdir], user=_transfer.ROOT)
        made = await self.ensure_dirs(self._log_directories())
        if made is not None and made.return_code != 0:
            raise ColdroomError(f"cannot make Harbor's directories in the image: {made.stdout!r}")
        if image["entrypoint"]:
            self._entrypoint = await _container.enter(self.sandbox, image["entrypoint"])
        await self._upload_environment_dir_after_start()

    def _log_directories(self) -> list[str]:
        return [mount["target"] for mount in self._mounts if mount not in self._host_mounts]

    async def _image(self, force_build: bool) -> Image:
        reference = self.task_env_config.docker_image
        if reference is None or not should_use_prebuilt_docker_image(
            self.environment_dir, docker_image=reference, force_build=force_build
        ):
            # A task's policy is about its run. A build has the internet, as it has in Docker.
            grants = self.options.grants(NetworkPolicy())
            try:
                reference = await _container.build(self.environment_dir, None, **grants)
            except ColdroomError as error:
                raise SandboxBuildFailedError(str(error)) from None
        return await inspect_image_async(reference, store=self.options.store)

    def _policy(self) -> Options:
        options = self.options.grants(self.network_policy)
        options["writable_root"] = True
        options["max_output"] = MAX_OUTPUT
        options["gpu"] = self._effective_gpus > 0
        variables = [f"{name}={value}" for name, value in self._startup_env().items()]
        options["env"] = [*options["env"], *variables]
        if cpus := self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT):
            options["cpus"] = cpus
        if memory := self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT):
            options["memory"] = memory * _MEBIBYTE
        if self._effective_storage_mb and self.options.storage == "limit":
            options["root_size"] = self._effective_storage_mb * _MEBIBYTE
        options["ro"] = [*options["ro"], *self._bound(read_only=True)]
        options["rw"] = self._bound(read_only=False)
        return options

    def _bound(self, *, read_only: bool) -> list[str]:
        for mount in self._host_mounts:
            if mount["type"] != "bind" or Path(mount["source"]) != Path(mount["target"]):
                raise ValueError(
                    f"Coldroom cannot mount {mount['source']} at {mount['target']}: "
                    "use a bind mount whose target is its source"
                )
        mounts = self._host_mounts
        return [mount["source"] for mount in mounts if bool(mount.get("read_only")) == read_only]

    async def _check_limits(self, options: Options) -> None:
        """Tries them on an empty sandbox, so that a refusal does not come after a long build."""
        limits = Options()
        if "cpus" in options:
            limits["cpus"] = options["cpus"]
        if "memory" in options:
            limits["memory"] = options["memory"]
        if not limits:
            return
        way_out = " ".join(f"--{name} ignore" for name in limits)
        limits["without"] = self.options.without
        if self.options.store:
            limits["store"] = self.options.store
        try:
            async with AsyncSandbox(None, **limits):
                pass
        except ColdroomError as error:
            if error.kind != "unsupported":
                raise
            message = f"{error}\nhelp: to go on without the task's limits, give Harbor `{way_out}`"
            raise ColdroomError._from_document(message, {"kind": error.kind}) from None

    async def stop(self, delete: bool) -> None:
        """The machine's root is always thrown away. Its image stays, as the cache of builds."""
        sandbox, self._sandbox = self._sandbox, None
        entrypoint, self._entrypoint = self._entrypoint, None
        if sandbox is None or not sandbox.name:
            return
        with contextlib.suppress(ColdroomError):
            if entrypoint and (ended := entrypoint.poll()):
                self.logger.warning("the entrypoint had ended, with %d", ended.returncode)
        with unless_ended():
            report = await sandbox.stop()
            for warning in report["warnings"]:
                self.logger.warning("%s", warning)
            for denied in report["violations"]:
                self.logger.debug(
                    "denied %s %r: %s", denied["op"], denied["target"], denied["rule"]
                )

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        user = self._resolve_user(user)
        try:
            result = await self.sandbox.exec(
                ["bash", "-c", command],
                merge_stderr=True,
                on_stdout=self._listener(),
                cwd=cwd or self.task_env_config.workdir,
                env=self._merge_env(env),
                timeout=timeout_sec or None,
                user=None if user is None else str(user),
            )
        except ColdroomError as error:
            if error.argument != "path":
                raise
            return ExecResult(stdout=str(error), return_code=_CANNOT_EXECUTE)
        if result.timed_out:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        for limit in sorted(set(result.limits_hit) - {"cpus"}):
            self.logger.warning("a command reached the sandbox's limit on %s", limit)
        output = result.stdout.decode(errors="replace")
        if not result.report["executed"]:
            output += " ".join(result.report["warnings"])
        return ExecResult(stdout=output or None, return_code=result.returncode)

    def _listener(self) -> Listener | None:
        callback = self._output_callback()
        if callback is None:
            return None
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

        async def listen(piece: bytes) -> None:
            if text := decoder.decode(piece):
                await callback(text, "stdout")

        return listen

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await _transfer.upload_file(self.sandbox, Path(source_path), target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await _transfer.upload_dir(self.sandbox, Path(source_dir), target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await _transfer.download_file(self.sandbox, source_path, Path(target_path), self.logger)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await _transfer.download_dir(self.sandbox, source_dir, Path(target_dir), self.logger)

    async def attach(self) -> None:
        """Becomes a shell in the machine, which ends with it."""
        named = {"store": self.options.store, "cwd": self.task_env_config.workdir}
        program = find_binary()
        os.execv(program, [program, "exec", *flags(named), self.sandbox.name, "--", "bash"])
