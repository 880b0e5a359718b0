"""The one service of an Inspect task's Compose file, as the settings of a machine."""

import os
import shlex
import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inspect_ai.util import ComposeConfig

from ._container import INTERNET, NO_PROXY
from ._options import Options

_APPLIED = {
    "build",
    "command",
    "cpus",
    "deploy",
    "entrypoint",
    "environment",
    "image",
    "mem_limit",
    "network_mode",
    "pids_limit",
    "user",
    "working_dir",
}
#: These make no difference to one machine that lives for one sample.
_WITHOUT_EFFECT = {"expose", "init", "pull_policy", "stdin_open", "stop_grace_period", "tty"}
#: Commands that only keep a container up.
_IDLE = (["tail", "-f", "/dev/null"], ["sleep", "infinity"])


@dataclass
class Service:
    image: str | None = None
    #: The directory to build, which then counts in place of `image`.
    context: Path | None = None
    dockerfile: Path | None = None
    #: `None` is the image's own.
    entrypoint: list[str] | None = None
    command: list[str] | None = None
    is_idle: bool = False
    folder: str | None = None
    user: str | None = None
    options: Options = field(default_factory=lambda: Options())


class _Template(string.Template):
    braceidpattern = r"[_a-z][_a-z0-9]*(?::?-[^{}$]*)?"


class _Variables(dict[str, str]):
    """As in Compose, one that is not set is empty, unless a default follows its name."""

    def __missing__(self, expression: str) -> str:
        name, _, default = expression.partition("-")
        if name.endswith(":"):
            return self.get(name[:-1]) or default
        return self.get(name, default)


def service_of(config: ComposeConfig, directory: Path, metadata: Mapping[str, object]) -> Service:
    """Refuses what it cannot apply, since a task would be graded on something else."""
    if len(config.services) != 1:
        raise _refusal(f"{len(config.services)} services ({', '.join(config.services)})")
    [described] = config.services.values()
    variables = _Variables(os.environ)
    for key, value in metadata.items():
        variables[f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}"] = str(value)
    keys = _substituted(described.model_dump(exclude_none=True, by_alias=True), variables)
    unknown = [key for key in keys.keys() - _APPLIED - _WITHOUT_EFFECT if not key.startswith("x-")]
    if unknown:
        raise _refusal(", ".join(f"`{key}`" for key in sorted(unknown)))

    service = Service(
        image=keys.get("image"),
        entrypoint=_words(keys.get("entrypoint")),
        command=_words(keys.get("command")),
        folder=keys.get("working_dir"),
        user=keys.get("user"),
        options=_options(keys),
    )
    service.is_idle = service.command in _IDLE
    if (build := keys.get("build")) is not None:
        build = {"context": build} if isinstance(build, str) else build
        if build.get("no_cache") or build.get("pull"):
            raise _refusal("`no_cache` or `pull` in `build`")
        service.context = directory / build.get("context", ".")
        service.dockerfile = service.context / build.get("dockerfile", "Dockerfile")
    elif not service.image:
        raise _refusal("a service that has neither `image` nor `build`")
    return service


def _options(keys: Mapping[str, Any]) -> Options:
    options = Options(env=_environment(keys.get("environment", [])))
    mode = keys.get("network_mode", "bridge")
    if mode == "bridge":
        options["allow_hosts"] = [INTERNET]
        options["env"] = [*NO_PROXY, *options["env"]]
    elif mode != "none":
        raise _refusal(f"`network_mode: {mode}`")
    resources = keys.get("deploy", {}).get("resources", {})
    if "reservations" in resources:
        raise _refusal("`reservations` in `deploy`")
    limits = resources.get("limits", {})
    if cpus := keys.get("cpus") or limits.get("cpus"):
        options["cpus"] = float(cpus)
    if memory := keys.get("mem_limit") or limits.get("memory"):
        options["memory"] = _bytes(memory)
    if (pids := int(keys.get("pids_limit", 0))) > 0:
        options["pids"] = pids
    return options


def _bytes(size: str) -> int:
    """Compose's sizes, such as `512m` and `0.5gb`, count in powers of 1,024."""
    text = size.lower().removesuffix("b").removesuffix("i")
    power = "kmgt".find(text[-1:]) + 1
    try:
        return int(float(text[:-1] if power else text) * (1 << 10 * power))
    except (ValueError, OverflowError):
        raise _refusal(f"the size {size!r}") from None


def _environment(given: list[str] | dict[str, str | None]) -> list[str]:
    if isinstance(given, list):
        return given
    return [name if value is None else f"{name}={value}" for name, value in given.items()]


def _words(given: list[str] | str | None) -> list[str] | None:
    return shlex.split(given) if isinstance(given, str) else given


def _substituted(value: Any, variables: _Variables) -> Any:
    if isinstance(value, dict):
        return {key: _substituted(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_substituted(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    try:
        return _Template(value).substitute(variables)
    except ValueError:
        known = "$$, $NAME, ${NAME}, ${NAME-DEFAULT} and ${NAME:-DEFAULT}"
        raise _refusal(f"{value!r}, where `$` can only start {known}") from None


def _refusal(what: str) -> ValueError:
    return ValueError(
        f"coldroom cannot run a Compose file with {what}. It takes one service, with the keys "
        + ", ".join(sorted(_APPLIED))
    )
