"""A small image, for the tests that need a machine."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile
from pathlib import Path

import pytest

import coldroom

USERS = b"root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n"


def tar_of(members):
    """Each is a file's content, a symlink's destination, or a directory's mode."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, member in members.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755
            if isinstance(member, bytes):
                entry.size = len(member)
            elif isinstance(member, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, member
            else:
                entry.type, entry.mode = tarfile.DIRTYPE, member
            tar.addfile(entry, io.BytesIO(member) if entry.size else None)
    return archive.getvalue()


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """The digest of a BusyBox image, with its shell as bash and the users `root` and `agent`."""
    applets = subprocess.check_output(["/bin/busybox", "--list"], text=True).split()
    members = {"bin": 0o755, "etc": 0o755, "root": 0o700, "tmp": 0o1777}
    members |= {f"bin/{name}": "busybox" for name in applets}
    members["bin/busybox"] = Path("/bin/busybox").read_bytes()
    members["bin/bash"] = b'#!/bin/sh\nexec /bin/sh "$@"\n'
    members["etc/passwd"] = USERS
    members["etc/group"] = b"root:x:0:\nagent:x:1000:\n"
    layer = tar_of(members)
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    config = json.dumps(config).encode()
    config_name = f"{hashlib.sha256(config).hexdigest()}.json"
    manifest = [{"Config": config_name, "RepoTags": ["base:1"], "Layers": ["layer.tar"]}]
    files = {
        "manifest.json": json.dumps(manifest).encode(),
        config_name: config,
        "layer.tar": layer,
    }
    archive = tmp_path_factory.mktemp("image") / "base.tar"
    archive.write_bytes(tar_of(files))
    return coldroom.pull_image(f"docker-archive:{archive}")


@pytest.fixture(scope="session")
def has_users(image):
    """Whether a machine here has more uids than 0."""
    with coldroom.Sandbox(None, image=image, writable_root=True) as box:
        return int(box.exec(["cat", "/proc/self/uid_map"]).stdout.split()[-1]) > 1
