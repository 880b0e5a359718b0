"""How a command ended."""

from dataclasses import dataclass
from typing import Any, cast

from .documents import ExecReport, Limit, Report, Verdict


@dataclass(frozen=True)
class Result:
    """How a command ended."""

    #: The command's status, 128+n for signal n, 124 for a timeout, 123 for a void verdict,
    #: 121 for a pass that is not proven.
    returncode: int
    stdout: bytes
    #: The command's own, after the output of a Tester's build. Warnings are in the report.
    stderr: bytes
    #: The document that `--report` writes.
    report: dict[str, Any]

    @property
    def run_report(self) -> Report:
        """`report`, with the type that it has after `run` and `qa`."""
        return cast(Report, self.report)

    @property
    def exec_report(self) -> ExecReport:
        """`report`, with the type that it has after `exec`."""
        return cast(ExecReport, self.report)

    @property
    def success(self) -> bool:
        return self.returncode == 0

    @property
    def timed_out(self) -> bool:
        """Whether its time was up. A command may also exit with 124 by itself."""
        return bool(self.report["outcome"]["kind"] == "timeout")

    @property
    def out_of_memory(self) -> bool:
        """Whether the kernel killed it at the memory limit."""
        return bool(self.report["outcome"]["kind"] == "out_of_memory")

    @property
    def limits_hit(self) -> list[Limit]:
        """The limits that were reached while it ran, such as `memory`, `pids` or `output`."""
        return list(self.report["limits_hit"])

    @property
    def verdict(self) -> Verdict | None:
        """A Tester's `pass`, `fail` or `void`."""
        return self.run_report.get("verdict")

    @property
    def proven(self) -> bool | None:
        """With a base: whether the command passed, and failed with the changed code disabled."""
        return self.run_report.get("proven")
