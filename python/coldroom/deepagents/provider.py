"""The sandbox provider `coldroom` of Deep Agents Code: `dcode --sandbox coldroom`."""

import contextlib
import tempfile
from typing import Any

from deepagents_code.integrations.sandbox_provider import (
    SandboxInstallHint,
    SandboxNotFoundError,
    SandboxProvider,
    SandboxProviderMetadata,
)

from .._errors import ColdroomError
from .._sandbox import Sandbox
from . import Backend

#: Where the agent is told that it works.
WORKDIR = "/workspace"


class Provider(SandboxProvider):
    def __init__(self) -> None:
        self._sandboxes: dict[str, Sandbox] = {}
        self._leftovers: dict[str, contextlib.ExitStack] = {}

    @property
    def metadata(self) -> SandboxProviderMetadata:
        return SandboxProviderMetadata(
            name="coldroom",
            working_dir=WORKDIR,
            install=SandboxInstallHint("package", "coldroom[deepagents-code]"),
            supports_snapshot_name=True,
        )

    def get_or_create(self, *, sandbox_id: str | None = None, **kwargs: Any) -> Backend:
        """`kwargs` are those of `Sandbox`, with `snapshot` as another name for `image`."""
        if sandbox_id is not None:
            sandbox = self._find(sandbox_id, kwargs)
            has_workdir = sandbox.exec(["sh", "-c", f"test -d {WORKDIR}"]).success
            return Backend(sandbox, cwd=WORKDIR if has_workdir else None)
        with contextlib.ExitStack() as leftovers:
            sandbox = _new(kwargs, leftovers).start()
            self._leftovers[sandbox.name] = leftovers.pop_all()
        self._sandboxes[sandbox.name] = sandbox
        sandbox.exec(["mkdir", "-p", WORKDIR])
        return Backend(sandbox, cwd=WORKDIR)

    def delete(self, *, sandbox_id: str, **kwargs: Any) -> None:
        try:
            self._find(sandbox_id, kwargs).stop()
        except ColdroomError as error:
            if error.kind != "not_found":
                raise
            raise SandboxNotFoundError(str(error)) from error
        finally:
            self._sandboxes.pop(sandbox_id, None)
            self._leftovers.pop(sandbox_id, contextlib.ExitStack()).close()

    def _find(self, name: str, options: dict[str, Any]) -> Sandbox:
        sandbox = self._sandboxes.get(name)
        if sandbox is None:
            in_store = {"store": options["store"]} if options.get("store") else {}
            sandbox = Sandbox(None, **in_store)
            sandbox.name = name
        if name not in sandbox._list.run():
            raise SandboxNotFoundError(f"no sandbox named {name!r} is running: see `coldroom ps`")
        return sandbox


def _new(options: dict[str, Any], leftovers: contextlib.ExitStack) -> Sandbox:
    workspace = options.pop("workspace", None)
    if snapshot := options.pop("snapshot", None):
        options["image"] = snapshot
    if workspace is None and options.get("image"):
        return Sandbox(None, **{"writable_root": True, **options})
    if workspace is None:
        workspace = leftovers.enter_context(tempfile.TemporaryDirectory(prefix="coldroom-"))
    return Sandbox(workspace, **{**options, "workdir": WORKDIR})
