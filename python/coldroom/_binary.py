"""Finds the `coldroom` program."""

import os
import shutil
import sysconfig


def find_binary() -> str:
    """$COLDROOM_BIN, else the one that the wheel installed, else the one on PATH."""
    schemes = (sysconfig.get_default_scheme(), "posix_user")
    folders = [sysconfig.get_path("scripts", scheme) for scheme in schemes]
    path = os.pathsep.join([*folders, *os.get_exec_path()])
    found = os.environ.get("COLDROOM_BIN") or shutil.which("coldroom", path=path)
    if found is None:
        raise FileNotFoundError("no `coldroom` program: install the wheel, or set COLDROOM_BIN")
    return found
