"""Runs `coldroom qa` many times, kills a tenth of the runs at a random moment, and looks for remains.

Usage: leftovers.py COLDROOM RUNS [OPTION...]
"""

import ctypes
import os
import pathlib
import random
import subprocess
import sys
import tempfile
import time

PR_SET_CHILD_SUBREAPER = 36
COLDROOM, RUNS, OPTIONS = os.path.abspath(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
SCRIPT = "echo x >target/remnant; sleep 600 & sleep 0.02"


def has_children():
    """Whether a process that any run started is alive: as the subreaper, we inherit them all."""
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        try:
            if os.waitpid(-1, os.WNOHANG | 0x40000000)[0] == 0:  # __WALL
                time.sleep(0.01)
        except ChildProcessError:
            return False
    return True


def cgroups(pids):
    names = tuple(f"coldroom-run-{pid}-" for pid in pids)
    return [top for top, _, _ in os.walk("/sys/fs/cgroup") if os.path.basename(top).startswith(names)]


def main(root):
    for name in ["app", "tmp"]:
        (root / name).mkdir()
    (root / "app/Cargo.toml").touch()
    os.environ.update(COLDROOM_STORE=str(root / "store"), TMPDIR=str(root / "tmp"))
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)) == 0
    command = [COLDROOM, "qa", "-w", root / "app", *OPTIONS, "--", "sh", "-ec", SCRIPT]
    chance, pids, killed, took = random.Random(1), [], 0, 0
    for index in range(RUNS):
        with tempfile.TemporaryFile(dir=root) as log:
            start = time.monotonic()
            run = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            pids.append(run.pid)
            if index % 10 == 9:
                time.sleep(chance.uniform(0, took))
                run.kill()
                killed += run.wait() == -9
            else:
                assert run.wait() == 0, (run.returncode, log.seek(0), log.read())
                took = time.monotonic() - start
    assert killed, "every run ended before its kill"
    assert not has_children(), "a process outlived its run"
    subprocess.run([COLDROOM, "gc"], check=True, capture_output=True)
    assert not cgroups(pids), cgroups(pids)
    assert bytes(root) not in pathlib.Path("/proc/self/mountinfo").read_bytes()
    files = [*root.rglob("remnant"), *root.glob("tmp/*"), *root.glob("store/tmp/*")]
    assert not files, files
    print(f"{RUNS} runs, {killed} killed, nothing left")


with tempfile.TemporaryDirectory() as folder:
    main(pathlib.Path(folder).resolve())
