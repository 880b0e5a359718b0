"""The options of `--ek`, and what they and a task's network policy grant."""

from typing import Annotated, Literal

from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy
from pydantic import BeforeValidator, Field

from .._container import INTERNET, NO_PROXY
from .._options import Options
from ..documents import Layer


def _as_list(value: object) -> object:
    """`--ek` gives a list only for JSON. One value, or several with commas, is easier to type."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, int) else value


Listed = BeforeValidator(_as_list)


class Settings(EnvironmentOptions):
    store: str | None = Field(None, description="Coldroom's store, in place of the usual one.")
    allow_hosts: Annotated[list[str], Listed] = Field(
        [], description="Private hosts, such as a package mirror, for builds and public tasks."
    )
    host_ports: Annotated[list[int], Listed] = Field(
        [], description="Ports of the host's loopback, for builds and public tasks."
    )
    env: Annotated[dict[str, str] | list[str], Listed] = Field(
        [], description="NAME=VALUE, or NAME to pass on your own, for builds and tasks."
    )
    ro: Annotated[list[str], Listed] = Field(
        [], description="Host paths that builds and tasks see, read-only, at the same path."
    )
    proxy: bool = Field(
        False, description="Point programs at Coldroom's HTTP proxy. Else they connect directly."
    )
    storage: Literal["limit", "ignore"] = Field(
        "limit", description="Whether a task's storage_mb limits what it can write."
    )
    without: Annotated[list[Layer], Listed] = Field(
        [], description="Layers of the sandbox that this host lacks: landlock, seccomp or proc."
    )

    def grants(self, network: NetworkPolicy) -> Options:
        """A task that restricts its network gets exactly what it names."""
        # An IPv6 address is reached only through the proxy.
        has_proxy = self.proxy or any(":" in host for host in network.allowed_hosts)
        variables = self._variables() if has_proxy else [*NO_PROXY, *self._variables()]
        options = Options(env=variables, ro=self.ro, without=self.without)
        if self.store:
            options["store"] = self.store
        if network.network_mode == NetworkMode.PUBLIC:
            options["allow_hosts"] = [INTERNET, *self.allow_hosts]
            options["host_ports"] = self.host_ports
        else:
            options["allow_hosts"] = [_on_every_port(host) for host in network.allowed_hosts]
        return options

    def _variables(self) -> list[str]:
        if isinstance(self.env, dict):
            return [f"{name}={value}" for name, value in self.env.items()]
        return self.env


def _on_every_port(host: str) -> str:
    """Harbor's entries have no port, so only an IPv6 address has a colon."""
    return f"[{host}]:*" if ":" in host else f"{host}:*"
