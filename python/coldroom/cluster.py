"""Spreads the matrix of `coldroom eval` over a Ray cluster, one Ray task for each cell.

No file system is shared: tasks and configurations travel to the workers, and results and receipts
travel back. Each worker needs this package and the agent's CLI.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coldroom._binary import find_binary

FAILURE = 125
_PR_SET_PDEATHSIG = 1
_EPILOG = """Other options, such as --modes, --repeats and --json, are those of `coldroom eval`.

Example:
  python -m coldroom.cluster examples/tasks -c codex.toml --out results --modes vanilla,hoh"""

_Files = dict[str, bytes]


class _TransientError(Exception):
    """A cell failed in a way that another attempt may not. Its argument is the cell's files."""

    def __str__(self) -> str:
        return "the cell failed"


def _pack(root: Path, paths: Sequence[Path]) -> bytes:
    """Each path is named from `root`. It is followed if it is a link; the links in it are kept."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
        for path in paths:
            tar.add(path.resolve(), arcname=path.relative_to(root))
    return archive.getvalue()


def _unpack(archive: bytes, folder: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        # These are the user's own files, and a task is graded with its modes and links as they are.
        tar.extraction_filter = lambda member, _: member
        tar.extractall(folder)


def _run_cell(planned: dict[str, Any], task: bytes, setup: bytes, options: list[str]) -> _Files:
    """Runs on a worker, and returns the cell's part of the results folder."""
    cell = planned["cell"]
    prctl = ctypes.CDLL(None).prctl
    with tempfile.TemporaryDirectory(prefix="coldroom-cell-") as temporary:
        root = Path(temporary)
        _unpack(task, root / "tasks" / planned["task"])
        _unpack(setup, root / "setup")
        out = root / "out"
        # By its entry, a cell of a matrix that an older release began keeps that one's rules.
        out.mkdir()
        (out / "matrix.json").write_text(json.dumps({"version": 1, "cells": [planned["entry"]]}))
        # The user gave approval where the matrix was planned, and retries are Ray's.
        own = [f"--cell={cell}", f"--out={out}", "--resume", "--trust", "--retries=0"]
        done = subprocess.run(
            [find_binary(), "eval", root / "tasks", *own, *options],
            cwd=root / "setup",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
            # A worker that is killed must not leave an agent spending tokens.
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        kept = (path for folder in ("cells", "submissions") for path in (out / folder).rglob("*"))
        files = {str(path.relative_to(out)): path.read_bytes() for path in kept if path.is_file()}
    failure = files.get(f"cells/{cell}/failure.json")
    if failure and json.loads(failure)["transient"]:
        raise _TransientError(files)
    if not failure and f"cells/{cell}/result.json" not in files:
        raise ChildProcessError(f"coldroom exited with {done.returncode}: {done.stderr.strip()}")
    return files


def _keep(files: _Files, out: Path) -> None:
    # A cell counts as finished once its result is there, so that comes last.
    for name in sorted(files, key=lambda name: name.endswith("/result.json")):
        path = (out / name).resolve()
        if not path.is_relative_to(out.resolve()):
            raise ValueError(f"a worker sent the path {name!r}, outside the results folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_bytes(files[name])
        draft.replace(path)
        if path.name == "result.json":
            path.with_name("failure.json").unlink(missing_ok=True)


def _spread(plan: dict[str, Any], args: argparse.Namespace, options: list[str]) -> bool:
    """Runs the plan's cells, and says whether each came back with a result or a failure."""
    import ray  # type: ignore[import-not-found, unused-ignore]

    configs = [Path(os.path.abspath(path)) for path in args.config]
    sent = [*configs, *(Path(os.path.abspath(path)) for path in args.send)]
    root = Path(os.path.commonpath([path.parent for path in sent]))
    options = [*options, *(f"--config={path.relative_to(root)}" for path in configs)]
    if not ray.is_initialized():
        ray.init(address=args.address, log_to_driver=False)
    setup = ray.put(_pack(root, sent))
    archives = {}
    running = {}
    remote = ray.remote(_run_cell)
    for cell in plan["cells"]:
        name = cell["task"]
        task = plan["tasks"][name]
        if name not in archives:
            archives[name] = ray.put(_pack(Path(task["dir"]), [Path(task["dir"])]))
        sized = remote.options(
            name=cell["cell"],
            num_cpus=task["cpus"] or 1,
            memory=task["memory"],
            max_retries=args.retries,
            retry_exceptions=[_TransientError, ChildProcessError],
        )
        running[sized.remote(cell, archives[name], setup, options)] = cell["cell"]

    total = len(running)
    all_back = True
    while running:
        [reference], _ = ray.wait(list(running))
        cell_id = running.pop(reference)
        state = "came back"
        try:
            _keep(ray.get(reference), args.out)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            if isinstance(cause, _TransientError):
                _keep(cause.args[0], args.out)
            else:
                state = f"was lost: {cause}"
                all_back = False
        print(f"[{total - len(running)}/{total}] {cell_id!r} {state}", file=sys.stderr)
    return all_back


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m coldroom.cluster",
        description=__doc__,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("tasks", metavar="TASKS_DIR", help="a task, or a folder of tasks; it comes first")
    add("-c", "--config", action="append", required=True, metavar="FILE", help="an agent")
    add("-o", "--out", type=Path, required=True, metavar="DIR", help="the results folder")
    add("--send", action="append", default=[], metavar="PATH", help="a path that FILE names")
    add("--address", default="auto", help="the Ray cluster (default: the one running here)")
    add("--retries", type=int, default=2, metavar="N", help="for each cell (default: 2)")
    add("--resume", action="store_true", help="go on with the matrix in --out")
    add("--store", metavar="DIR", help="this machine's store, which remembers approvals")
    for flag in ("--trust", "--json", "--csv"):
        add(flag, action="store_true", help=argparse.SUPPRESS)
    add("--pass-at", default="1", help=argparse.SUPPRESS)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a matrix and prints its summary. Returns the exit status of `coldroom eval`."""
    parser = _parser()
    args, options = parser.parse_known_args(argv)
    for path in args.send:
        if not Path(path).exists():
            parser.error(f"there is no {path} to send")

    def given(*flags: str) -> list[str]:
        return [f"--{flag}" for flag in flags if getattr(args, flag)]

    command = [find_binary(), *([f"--store={args.store}"] if args.store else []), "eval"]
    planning = [args.tasks, "--plan", "--json", f"--out={args.out}", *given("resume", "trust")]
    planning += [f"--config={path}" for path in args.config]
    planned = subprocess.run([*command, *planning, *options], stdout=subprocess.PIPE, check=False)
    if planned.returncode != 0:
        return planned.returncode
    try:
        # Ray prints notices, such as that of a dead worker, where only the summary belongs.
        with contextlib.redirect_stdout(sys.stderr):
            all_back = _spread(json.loads(planned.stdout), args, options)
    except (ModuleNotFoundError, ConnectionError) as error:
        print(f"error: {error}", file=sys.stderr)
        print("help: install `coldroom[ray]`, and name a cluster with --address", file=sys.stderr)
        return FAILURE
    summing = [str(args.out), "--summary", f"--pass-at={args.pass_at}", *given("json", "csv")]
    status = subprocess.run([*command, *summing], check=False).returncode
    return status if all_back else FAILURE


if __name__ == "__main__":
    sys.exit(main())
