"""One command in a sandbox of its own."""

import os
from collections.abc import Mapping, Sequence
from typing import Unpack

from ._call import MAX_OUTPUT, Call, Reply, command, line, project
from ._options import Options, Path, flags
from ._process import Listener, Streams
from ._result import Result
from .documents import Role


def _result(reply: Reply) -> Result:
    return Result(reply.status, reply.stdout, reply.stderr, reply.report)


def _call(
    verb: str, words: Sequence[str], streams: Streams, named: Mapping[str, object]
) -> Call[Result]:
    defaults = None
    if named.get("policy") is None:
        named = {"max_output": MAX_OUTPUT, **named}
    else:
        # As a flag, the default would replace the file's own limit.
        defaults = f"max_output = {MAX_OUTPUT}"
    given = ["--quiet", *flags(named), *command(words)]
    return Call(verb, given, _result, streams, reports=True, defaults=defaults)


def _freeze(workspace: Path, **named: object) -> Call[str]:
    return Call("freeze", [*flags(named), "--", os.fspath(workspace)], line)


def run(
    words: Sequence[str],
    *,
    workspace: Path = ".",
    role: Role | None = None,
    input: str | bytes | None = None,
    on_stdout: Listener | None = None,
    on_stderr: Listener | None = None,
    **options: Unpack[Options],
) -> Result:
    """Runs a command, as the Developer unless a role is named."""
    named = {"workspace": project(workspace), "role": role, **options}
    return _call("run", words, Streams(input, on_stdout, on_stderr), named).run()


async def run_async(
    words: Sequence[str],
    *,
    workspace: Path = ".",
    role: Role | None = None,
    input: str | bytes | None = None,
    on_stdout: Listener | None = None,
    on_stderr: Listener | None = None,
    **options: Unpack[Options],
) -> Result:
    named = {"workspace": project(workspace), "role": role, **options}
    return await _call("run", words, Streams(input, on_stdout, on_stderr), named).run_async()


def qa(
    words: Sequence[str],
    *,
    workspace: Path | None = None,
    candidate: str | None = None,
    base: Path | None = None,
    receipt: Path | None = None,
    evidence: Path | None = None,
    input: str | bytes | None = None,
    on_stdout: Listener | None = None,
    on_stderr: Listener | None = None,
    **options: Unpack[Options],
) -> Result:
    """Runs a command as the Tester of `candidate`, or else of the workspace as it is now.

    With `base`, which is a git revision, a candidate or a directory, the command must also fail
    when the code that changed since then is disabled.
    """
    own = {"workspace": workspace, "candidate": candidate, "receipt": receipt, "evidence": evidence}
    streams = Streams(input, on_stdout, on_stderr)
    return _call("qa", words, streams, {**own, "base": base, **options}).run()


async def qa_async(
    words: Sequence[str],
    *,
    workspace: Path | None = None,
    candidate: str | None = None,
    base: Path | None = None,
    receipt: Path | None = None,
    evidence: Path | None = None,
    input: str | bytes | None = None,
    on_stdout: Listener | None = None,
    on_stderr: Listener | None = None,
    **options: Unpack[Options],
) -> Result:
    own = {"workspace": workspace, "candidate": candidate, "receipt": receipt, "evidence": evidence}
    streams = Streams(input, on_stdout, on_stderr)
    return await _call("qa", words, streams, {**own, "base": base, **options}).run_async()


def freeze(
    workspace: Path = ".",
    *,
    exclude: Sequence[str] = (),
    include: Sequence[Path] = (),
    scratch: Sequence[Path] = (),
    store: Path | None = None,
) -> str:
    """Freezes a folder, and gives the candidate's id."""
    call = _freeze(workspace, exclude=exclude, include=include, scratch=scratch, store=store)
    return call.run()


async def freeze_async(
    workspace: Path = ".",
    *,
    exclude: Sequence[str] = (),
    include: Sequence[Path] = (),
    scratch: Sequence[Path] = (),
    store: Path | None = None,
) -> str:
    call = _freeze(workspace, exclude=exclude, include=include, scratch=scratch, store=store)
    return await call.run_async()
