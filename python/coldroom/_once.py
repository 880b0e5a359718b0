"""One command in a sandbox of its own."""

import os
from collections.abc import Sequence
from typing import Unpack

from ._call import MAX_OUTPUT, Call, Result, command, line, whole
from ._options import Options, Path, Role, flags


def _call(
    verb: str, words: Sequence[str], input: str | bytes | None, **named: object
) -> Call[Result]:
    given = flags({"max_output": MAX_OUTPUT, **named})
    return Call(verb, [*given, *command(words)], whole, input, reports=True)


def _freeze(workspace: Path, exclude: Sequence[str], store: Path | None) -> Call[str]:
    return Call(
        "freeze", [*flags({"exclude": exclude, "store": store}), "--", os.fspath(workspace)], line
    )


def run(
    words: Sequence[str],
    *,
    workspace: Path = ".",
    role: Role | None = None,
    input: str | bytes | None = None,
    **options: Unpack[Options],
) -> Result:
    """Runs a command, as the Developer unless a role is named."""
    return _call("run", words, input, workspace=workspace, role=role, **options).run()


async def run_async(
    words: Sequence[str],
    *,
    workspace: Path = ".",
    role: Role | None = None,
    input: str | bytes | None = None,
    **options: Unpack[Options],
) -> Result:
    return await _call("run", words, input, workspace=workspace, role=role, **options).run_async()


def qa(
    words: Sequence[str],
    *,
    workspace: Path | None = None,
    candidate: str | None = None,
    receipt: Path | None = None,
    **options: Unpack[Options],
) -> Result:
    """Runs a command as the Tester of `candidate`, or else of the workspace as it is now."""
    named = {"workspace": workspace, "candidate": candidate, "receipt": receipt, **options}
    return _call("qa", words, None, **named).run()


async def qa_async(
    words: Sequence[str],
    *,
    workspace: Path | None = None,
    candidate: str | None = None,
    receipt: Path | None = None,
    **options: Unpack[Options],
) -> Result:
    named = {"workspace": workspace, "candidate": candidate, "receipt": receipt, **options}
    return await _call("qa", words, None, **named).run_async()


def freeze(workspace: Path = ".", *, exclude: Sequence[str] = (), store: Path | None = None) -> str:
    """Freezes a folder, and gives the candidate's id."""
    return _freeze(workspace, exclude, store).run()


async def freeze_async(
    workspace: Path = ".", *, exclude: Sequence[str] = (), store: Path | None = None
) -> str:
    return await _freeze(workspace, exclude, store).run_async()
