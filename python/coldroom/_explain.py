"""What a sandbox would be, and what it would allow, without starting it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Unpack, cast

from ._call import Call, Reply, project
from ._options import Options, Path, flags
from .documents import Explanation, Grant, Op, Role


@dataclass(frozen=True)
class Decision:
    """Whether a sandbox would allow one thing. It is true only if it would."""

    allowed: bool
    op: Op
    #: The absolute path inside, or `HOST:PORT`.
    target: str
    #: The rule that decides, in words for a person.
    rule: str
    #: What would allow it, if the role may be given that.
    allow: Grant | None

    def __bool__(self) -> bool:
        return self.allowed


def _explanation(reply: Reply) -> Explanation:
    return cast(Explanation, json.loads(reply.stdout))


def _decision(reply: Reply) -> Decision:
    answer = json.loads(reply.stdout)
    return Decision(
        answer["allowed"], answer["op"], answer["target"], answer["rule"], answer["allow"]
    )


def _ask(named: Mapping[str, object]) -> Decision:
    return Call("explain", ["--json", *flags(named)], _decision, asks=True).run()


def explain(
    workspace: Path = ".", *, role: Role | None = None, **options: Unpack[Options]
) -> Explanation:
    """The sandbox that `run` or `qa` would make. For a Tester, it freezes the workspace."""
    named = {"workspace": project(workspace), "role": role, **options}
    return Call("explain", ["--json", *flags(named)], _explanation).run()


def can_read(
    path: Path, *, workspace: Path = ".", role: Role | None = None, **options: Unpack[Options]
) -> Decision:
    """A relative path starts at the workspace."""
    return _ask({"read": path, "workspace": project(workspace), "role": role, **options})


def can_write(
    path: Path, *, workspace: Path = ".", role: Role | None = None, **options: Unpack[Options]
) -> Decision:
    """A relative path starts at the workspace."""
    return _ask({"write": path, "workspace": project(workspace), "role": role, **options})


def can_connect(
    host: str, *, workspace: Path = ".", role: Role | None = None, **options: Unpack[Options]
) -> Decision:
    """`host` is `HOST[:PORT]` or a URL. The port is 443 unless it is named."""
    return _ask({"connect": host, "workspace": project(workspace), "role": role, **options})
