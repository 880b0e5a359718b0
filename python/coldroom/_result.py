"""How a command ended."""

from dataclasses import dataclass
from typing import cast

from .documents import CommandReport, ExecReport, Limit, Report, Verdict


@dataclass(frozen=True)
class Result:
    """How a command ended."""

    #: The command's status, 128+n for signal n, 124 for a timeout, 123 for a void verdict.
    returncode: int
    stdout: bytes
    #: For `run` and `qa`, Coldroom's own warnings follow the command's errors.
    stderr: bytes
    #: The document that `--report` writes.
    report: CommandReport

    @property
    def success(self) -> bool:
        return self.returncode == 0

    @property
    def timed_out(self) -> bool:
        """Whether its time was up. A command may also exit with 124 by itself."""
        return self.report["outcome"]["kind"] == "timeout"

    @property
    def out_of_memory(self) -> bool:
        """Whether the kernel killed it at the memory limit."""
        return self.report["outcome"]["kind"] == "out_of_memory"

    @property
    def limits_hit(self) -> list[Limit]:
        """The limits that were reached while it ran, such as `memory`, `pids` or `output`."""
        return list(self.report["limits_hit"])

    @property
    def verdict(self) -> Verdict | None:
        """A Tester's `pass`, `fail` or `void`."""
        return cast(Verdict | None, self.report.get("verdict"))


@dataclass(frozen=True)
class RunResult(Result):
    """Of a command in a sandbox of its own."""

    report: Report


@dataclass(frozen=True)
class ExecResult(Result):
    """Of a command in a sandbox that stays up."""

    report: ExecReport
