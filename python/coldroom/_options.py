"""Keyword arguments, as the command line's flags."""

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

from .documents import Audit, Layer

Path = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The keys of a policy file, with `policy` for such a file and `store` for the store."""

    store: Path
    policy: Path
    profile: str
    ro: Sequence[Path]
    rw: Sequence[Path]
    device: Sequence[Path]
    hide: Sequence[Path]
    protect: Sequence[Path]
    scratch: Sequence[Path]
    exclude: Sequence[str]
    include: Sequence[Path]
    #: Or a list of `NAME=VALUE`, and of `NAME` to pass on your own.
    env: Mapping[str, str] | Sequence[str]
    allow_hosts: Sequence[str]
    #: A host for each variable, or a list of rules such as `TOKEN=example.com` and `github`.
    secrets: Mapping[str, str] | Sequence[str]
    host_ports: Sequence[int]
    publish: Sequence[int | str]
    sockets: Sequence[Path]
    ssh_agent: bool
    network: str
    network_aliases: Sequence[str]
    gpu: bool
    checkpoint: bool
    image: str
    workdir: Path
    writable_root: bool
    docker: bool
    docker_lenient: bool
    build: str
    overlay: bool
    test_files: Sequence[str]
    source_files: Sequence[str]
    trial_budget: float | str
    timeout: float | str
    memory: int | str
    pids: int
    cpus: float
    tmpfs_size: int | str
    scratch_size: int | str
    root_size: int | str
    max_output: int | str
    audit: Audit
    trace: bool
    without: Sequence[Layer]
    force: bool


_SINGULAR = {
    "allow_hosts": "allow_host",
    "host_ports": "host_port",
    "network_aliases": "network_alias",
    "secrets": "secret",
    "sockets": "socket",
}


def flags(options: Mapping[str, object]) -> list[str]:
    """Each value is joined to its flag, so that none can be read as a flag itself."""
    words = []
    for key, value in options.items():
        flag = "--" + _SINGULAR.get(key, key).replace("_", "-")
        if value is True:
            words.append(flag)
        elif isinstance(value, Mapping):
            words += [f"{flag}={name}={text}" for name, text in value.items()]
        elif isinstance(value, Sequence) and not isinstance(value, str):
            words += [f"{flag}={item}" for item in value]
        elif value is not None and value is not False:
            words.append(f"{flag}={value}")
    return words
