"""The types of the JSON documents that Coldroom writes. At run time each is a plain `dict`.

schemas/report.json describes every field of a report.
"""

from typing import Literal, NotRequired, TypedDict

Role = Literal["planner", "developer", "tester"]
Audit = Literal["off", "writes", "all"]
Layer = Literal["landlock", "seccomp", "proc"]
Verdict = Literal["pass", "fail", "void"]
Limit = Literal["timeout", "idle", "memory", "pids", "cpus", "space", "root_size", "output"]
Op = Literal["write", "read", "connect", "syscall"]
Source = Literal["syscall", "proxy", "gateway"]


class Exited(TypedDict):
    kind: Literal["exited"]
    code: int


class Signaled(TypedDict):
    kind: Literal["signaled"]
    signal: int


class AtLimit(TypedDict):
    kind: Literal["timeout", "out_of_memory"]


Outcome = Exited | Signaled | AtLimit


class Stream(TypedDict):
    #: How many the command wrote, kept or not.
    bytes: int
    cut: bool


class Usage(TypedDict):
    cpu_ms: int
    #: In bytes.
    peak_memory: int


class Checkpoints(TypedDict):
    """The checkpoints of a run, for `coldroom changes` and `coldroom undo`."""

    run: str
    #: With those before and after the run.
    count: int
    #: How many paths it changed. `None` if its end has no checkpoint.
    changed: int | None


class Enforced(TypedDict):
    """The protections that were in force."""

    #: 0 without Landlock.
    landlock_abi: int
    seccomp: bool
    namespaces: list[str]
    host_uid: int
    host_sockets_blocked: bool
    mounts_alone: list[str]
    audit: Audit
    #: If it has a timeline. `network` is all but the programs.
    trace: NotRequired[Literal["network", "full"]]
    without: list[Layer]
    image: str | None
    #: Of a machine with uid 0 alone, in which changes of owner and user did nothing.
    emulated_owners: NotRequired[bool]
    #: If it joined one, with the members to or from which a connection was tried.
    network: NotRequired[str]
    peers: NotRequired[list[str]]
    #: The digests of the images that its containers ran, if any did.
    container_images: NotRequired[list[str]]
    #: If the run can be undone.
    checkpoints: NotRequired[Checkpoints]


class Grant(TypedDict, total=False):
    """One addition to a policy. It has exactly one of these keys."""

    ro: str
    rw: str
    scratch: str
    device: str
    allow_hosts: str
    host_ports: int
    network: str


class Violation(TypedDict):
    """An attempt that the policy denied, with its repeats."""

    #: In RFC 3339.
    time: str
    role: Role
    program: str | None
    op: Op
    call: str | None
    #: The sandbox chose this text.
    target: str
    rule: str
    source: Source
    count: int
    allow: Grant | None


class PublishedPort(TypedDict):
    """A port of the sandbox that is offered on the host's loopback."""

    host: int
    inside: int


class LateGrant(TypedDict):
    """What a sandbox was granted while it ran."""

    time: str
    ro: list[str]
    allow_hosts: list[str]
    host_ports: list[int]
    published: list[PublishedPort]
    warnings: list[str]


class Build(TypedDict):
    command: str
    outcome: Outcome
    #: The hash of what it added, if it succeeded.
    layer: str | None


class Code(TypedDict):
    """A function, or with `None` in all but `path`, a whole file."""

    path: str
    function: str | None
    line: int | None
    last_line: int | None


class CodeList(TypedDict):
    count: int
    #: The first 500.
    code: list[Code]


class Control(TypedDict):
    scope: Literal["changed", "source", "project"]
    base: str
    disabled: CodeList
    result: Literal["unusable", "unnoticed", "noticed"]


class Trials(TypedDict):
    noticed: int
    untested: CodeList
    untried: CodeList


class ProofReport(TypedDict):
    control: Control
    trials: Trials
    base_tests: Literal["unchanged", "pass", "fail", "unknown"]
    changed_tests: list[str]


class Command(TypedDict):
    """One command of a Tester's sandbox that stayed up."""

    command: list[str]
    outcome: Outcome


class CommandReport(TypedDict):
    """What every command reports, in a sandbox of its own or in one that stays up."""

    version: int
    outcome: Outcome
    #: Whether the caller ended it. The outcome is then that of a SIGKILL.
    cancelled: bool
    duration_ms: int
    limits_hit: list[Limit]
    warnings: list[str]
    stdout: Stream
    stderr: Stream


class ExecReport(CommandReport):
    #: Whether the program started. If not, a warning says why.
    executed: bool


class Report(CommandReport):
    """The account of a whole sandbox. Only a Tester's has the keys that are not required."""

    role: Role
    command: list[str]
    workspace: str
    usage: Usage
    enforced: Enforced
    caches: dict[str, str]
    violations: list[Violation]
    violations_dropped: int
    #: Of any role, if it published a port.
    published: NotRequired[list[PublishedPort]]
    #: If it was granted more while it ran.
    granted: NotRequired[list[LateGrant]]
    commands: NotRequired[list[Command]]
    candidate: NotRequired[str]
    hash_before: NotRequired[str]
    hash_after: NotRequired[str]
    verdict: NotRequired[Verdict]
    changed: NotRequired[list[str]]
    overlay: NotRequired[bool]
    build: NotRequired[Build | None]
    proven: NotRequired[bool]
    proof: NotRequired[ProofReport]


MountKind = Literal[
    "system",
    "bind",
    "device",
    "tmpfs",
    "overlay",
    "proc",
    "terminals",
    "file",
    "link",
    "protected",
    "hidden",
]


class Mount(TypedDict):
    target: str
    kind: MountKind
    access: Literal["read", "write"]
    rule: str
    #: The host path behind a bind mount or a cache.
    source: NotRequired[str]
    #: Of a tmpfs, such as `512M`.
    size: NotRequired[str | None]
    #: Where a link leads.
    to: NotRequired[str]


class User(TypedDict):
    uid: int
    gid: int


class Member(TypedDict):
    """A sandbox on a named network."""

    network: str
    names: list[str]


class Network(TypedDict):
    allow_hosts: list[str]
    #: The rules, which hold no value.
    secrets: list[str]
    host_ports: list[int]
    #: Each is `HOSTPORT:PORT`.
    publish: list[str]
    #: Real paths on the host.
    sockets: list[str]
    #: The real path of the ssh-agent that is reached through a filter.
    ssh_agent: str | None
    member: NotRequired[Member]


class Limits(TypedDict):
    """Times and sizes are written as in a policy, such as `10m` and `2G`."""

    timeout: str | None
    memory: str | None
    pids: int | None
    cpus: float | None
    tmpfs_size: str | None
    scratch_size: str | None
    root_size: str | None
    max_output: str | None


class Explanation(TypedDict):
    """A role and a policy, resolved on this host."""

    version: int
    role: Role
    workspace: str
    #: Where commands start.
    folder: str
    user: User
    #: Each is over those before it.
    mounts: list[Mount]
    #: The names alone.
    env: list[str]
    network: Network
    limits: Limits
    audit: Audit
    #: If it has a timeline. `network` is all but the programs.
    trace: NotRequired[Literal["network", "full"]]
    without: list[Layer]
    image: str | None
    warnings: list[str]


class Image(TypedDict):
    """An image in the store, with the settings that its maker gave it."""

    version: int
    digest: str
    entrypoint: list[str]
    cmd: list[str]
    user: str | None
    working_dir: str | None
    env: dict[str, str]
