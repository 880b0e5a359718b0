"""Copies as `docker cp` does: as root, with modes, and adding to a directory that exists."""

import asyncio
import contextlib
import logging
import os
import tarfile
import tempfile
from pathlib import Path
from typing import IO

from .._errors import ColdroomError
from .._sandbox import AsyncSandbox

ROOT = "0"

_PIECE = 1 << 20
_UNPACK = ["sh", "-c", 'mkdir -p -- "$1" && cd -- "$1" && exec tar -xpof -', "sh"]


async def upload_file(sandbox: AsyncSandbox, source: Path, target: str) -> None:
    if target.endswith("/"):
        target += source.name
    await sandbox.copy_in(source, _from_root(target), user=ROOT)


async def upload_dir(sandbox: AsyncSandbox, source: Path, target: str) -> None:
    """The entries of `source` go into `target`."""
    with tempfile.TemporaryFile() as archive:
        await asyncio.to_thread(_pack, source, archive)
        words = [*_UNPACK, _from_root(target)]
        async with await sandbox.spawn(words, stdin=True, user=ROOT, cwd="/") as tar:
            # If tar ends early, its status says why.
            with contextlib.suppress(BrokenPipeError):
                while piece := archive.read(_PIECE):
                    await tar.write(piece)
            tar.close_stdin()
            result = await tar.wait()
    if not result.success:
        reason = " ".join(
            [result.stderr[-4096:].decode(errors="replace"), *result.report["warnings"]]
        )
        raise ColdroomError(f"cannot upload {source} to {target}: {reason.strip()!r}")


def _pack(source: Path, archive: IO[bytes]) -> None:
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for entry in sorted(source.iterdir()):
            tar.add(entry, entry.name)
    archive.seek(0)


async def download_file(
    sandbox: AsyncSandbox, source: str, target: Path, log: logging.Logger
) -> None:
    if target.is_dir():
        target /= os.path.basename(source.rstrip("/"))
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".coldroom-", dir=target.parent) as staging:
        copy = await _fetch(sandbox, source, Path(staging), log)
        await asyncio.to_thread(_merge, copy, target)


async def download_dir(
    sandbox: AsyncSandbox, source: str, target: Path, log: logging.Logger
) -> None:
    """The entries of `source` go into `target`, where they replace those of the same name."""
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".coldroom-", dir=target) as staging:
        copy = await _fetch(sandbox, source, Path(staging), log)
        if not copy.is_dir():
            raise ColdroomError(f"cannot download {source}: it is not a directory")
        await asyncio.to_thread(_merge, copy, target.resolve())


async def _fetch(sandbox: AsyncSandbox, source: str, staging: Path, log: logging.Logger) -> Path:
    """Harbor reads what is downloaded, so no symlink in it may lead to another file of the host."""
    source = _from_root(source)
    real = await sandbox.exec(["readlink", "-f", source], user=ROOT, cwd="/", max_output=8192)
    if real.success:
        source = os.fsdecode(real.stdout.removesuffix(b"\n"))
    copy = staging / "copy"
    await sandbox.copy_out(source, copy, user=ROOT)
    if copy.is_symlink():
        raise ColdroomError(f"cannot download {source!r}: it is a symlink that leads to no file")
    for link in await asyncio.to_thread(_links_that_leave, copy):
        log.warning("left out %r: it is a symlink out of %r", str(link.relative_to(copy)), source)
        link.unlink()
    return copy


def _links_that_leave(top: Path) -> list[Path]:
    found = []
    for folder, folders, files in os.walk(top):
        depth = len(Path(folder).relative_to(top).parts)
        for path in (Path(folder, name) for name in folders + files):
            if path.is_symlink() and not _stays_inside(path.readlink(), depth):
                found.append(path)
    return found


def _stays_inside(destination: Path, depth: int) -> bool:
    """A `..` after a name could climb out by way of another link, so it may only come first."""
    climbs = destination.parts.count("..")
    climbs_first = ".." not in destination.parts[climbs:]
    return not destination.is_absolute() and climbs_first and climbs <= depth


def _merge(source: Path, target: Path) -> None:
    """Follows no symlink on either side."""
    if _is_real_directory(source):
        if _is_real_directory(target):
            for entry in source.iterdir():
                _merge(entry, target / entry.name)
            return
        target.unlink(missing_ok=True)
    source.replace(target)


def _is_real_directory(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _from_root(path: str) -> str:
    """As for `docker cp`, a relative path starts at the root."""
    return os.path.join("/", path)
