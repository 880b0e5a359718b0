"""Images in the store. A snapshot is one too."""

import json
import os
from collections.abc import Mapping
from typing import Unpack, cast

from ._call import Call, Reply, line
from ._options import Options, Path, flags
from ._process import Listener, Streams
from .documents import Image

#: How much of the end of a build's progress an error quotes.
_QUOTED = 8192


def _digest(reply: Reply) -> str:
    return reply.stdout.decode().strip()


def _image(reply: Reply) -> Image:
    return cast(Image, json.loads(reply.stdout))


def _build(directory: Path, on_progress: Listener | None, **named: object) -> Call[str]:
    words = [*flags(named), "--", os.fspath(directory)]
    return Call("image build", words, _digest, Streams(on_stderr=on_progress, keep_last=_QUOTED))


def _call(verb: str, store: Path | None, *operands: str) -> Call[str]:
    return Call(f"image {verb}", [*flags({"store": store}), "--", *operands], line)


def inspection(reference: str, store: Path | None) -> Call[Image]:
    return Call("image inspect", [*flags({"store": store}), "--", reference], _image)


def build_image(
    directory: Path = ".",
    *,
    file: Path | None = None,
    tag: str | None = None,
    build_args: Mapping[str, str] | None = None,
    target: str | None = None,
    no_cache: bool = False,
    on_progress: Listener | None = None,
    **options: Unpack[Options],
) -> str:
    """Builds a Dockerfile, and gives the image's digest. `options` are the policy of each RUN."""
    own = {"file": file, "tag": tag, "build_arg": build_args, "target": target}
    return _build(directory, on_progress, no_cache=no_cache, **own, **options).run()


async def build_image_async(
    directory: Path = ".",
    *,
    file: Path | None = None,
    tag: str | None = None,
    build_args: Mapping[str, str] | None = None,
    target: str | None = None,
    no_cache: bool = False,
    on_progress: Listener | None = None,
    **options: Unpack[Options],
) -> str:
    own = {"file": file, "tag": tag, "build_arg": build_args, "target": target}
    return await _build(directory, on_progress, no_cache=no_cache, **own, **options).run_async()


def pull_image(reference: str, *, store: Path | None = None) -> str:
    """Fetches an image, or follows its tag if that has moved, and gives its digest."""
    return _call("pull", store, reference).run()


async def pull_image_async(reference: str, *, store: Path | None = None) -> str:
    return await _call("pull", store, reference).run_async()


def inspect_image(reference: str, *, store: Path | None = None) -> Image:
    """An image's digest and settings. It is pulled only if the store lacks it."""
    return inspection(reference, store).run()


async def inspect_image_async(reference: str, *, store: Path | None = None) -> Image:
    return await inspection(reference, store).run_async()


def save_image(reference: str, file: Path, *, store: Path | None = None) -> None:
    """Writes an OCI archive, which another store takes as `oci-archive:FILE`."""
    _call("save", store, reference, os.path.abspath(file)).run()


async def save_image_async(reference: str, file: Path, *, store: Path | None = None) -> None:
    await _call("save", store, reference, os.path.abspath(file)).run_async()


def remove_image(reference: str, *, store: Path | None = None) -> None:
    """Removes an image or a snapshot that no sandbox is using."""
    _call("rm", store, reference).run()


async def remove_image_async(reference: str, *, store: Path | None = None) -> None:
    await _call("rm", store, reference).run_async()
