"""Prints the candidate id of everything in a folder, as docs/candidate-format.md defines it."""

import os
import sys
from hashlib import sha256
from pathlib import Path


def folder_digest(folder: bytes) -> bytes:
    tree = sha256(b"coldroom-tree-1\0")
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_symlink():
            kind, digest = b"l", sha256(os.readlink(entry.path)).digest()
        elif entry.is_dir():
            kind, digest = b"d", folder_digest(entry.path)
        elif entry.is_file():
            kind = b"x" if entry.stat().st_mode & 0o100 else b"f"
            digest = sha256(Path(os.fsdecode(entry.path)).read_bytes()).digest()
        else:
            continue
        tree.update(kind + entry.name + b"\0" + digest)
    return tree.digest()


print("sha256:" + folder_digest(os.fsencode(sys.argv[1])).hex())
