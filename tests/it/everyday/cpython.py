"""Runs CPython's own tests under bubblewrap and under Coldroom, and compares them test by test.

Usage: cpython.py COLDROOM [MODULE...]

Fails if a test passes under bubblewrap only, unless docs/hosts.md names it or its class.
"""

import collections
import concurrent.futures
import pathlib
import re
import subprocess
import sys
import tempfile
import xml.etree.ElementTree as xml

MODULES = ["os", "posix", "shutil", "subprocess", "socket", "signal", "pty", "asyncio"]
DOCS = pathlib.Path(__file__).resolve().parents[3] / "docs/hosts.md"


def bubblewrap(folder):
    command = ["bwrap", "--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000"]
    for path in ["/usr", "/bin", "/lib", "/lib64", "/etc"]:
        command += ["--ro-bind-try", path, path]
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/var/tmp"]
    return [*command, "--setenv", "HOME", "/tmp", "--bind", folder, folder, "--chdir", folder]


def coldroom(folder):
    return [sys.argv[1], "run", "-w", folder, "--"]


def results(sandbox, modules):
    """Each test's outcome and the last line of its message."""
    with tempfile.TemporaryDirectory() as folder:
        suite = ["/usr/bin/python3", "-m", "test", "-j2", "--timeout=900", "--junit-xml=out.xml"]
        command = [*sandbox(folder), *suite, *modules]
        done = subprocess.run(command, input="", capture_output=True, text=True, check=False)
        report = pathlib.Path(folder, "out.xml")
        if not report.exists():
            sys.exit(f"no results under {sandbox.__name__}:\n{done.stdout}{done.stderr}")
        # A class that is skipped whole leaves a case with no name.
        cases = xml.parse(report).iterfind(".//testcase[@name]")
        return {case.get("name"): outcome(case) for case in cases}


def outcome(case):
    for kind in ["failure", "error", "skipped"]:
        if (found := case.find(kind)) is not None:
            why = (found.text or "").strip().rpartition("\n")[2]
            return "skipped" if kind == "skipped" else "failed", why
    return "passed", ""


def main():
    modules = sys.argv[2:] or [f"test_{name}" for name in MODULES]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        theirs, ours = pool.map(results, [bubblewrap, coldroom], [modules] * 2)
    for name, found in [("bubblewrap", theirs), ("coldroom", ours)]:
        print(name, dict(collections.Counter(kind for kind, _ in found.values())))
    passed = [test for test, (kind, _) in theirs.items() if kind == "passed"]
    assert passed, "nothing passed under bubblewrap"
    documented = set(re.findall(r"`([\w.]+)`", DOCS.read_text()))
    surprises = 0
    for test in sorted(passed):
        kind, why = ours.get(test, ("missing", ""))
        if kind != "passed":
            group, name = test.split(".")[-2:]
            known = bool(documented & {group, f"{group}.{name}"})
            surprises += not known
            print("documented" if known else "UNDOCUMENTED", kind, test, why)
    return surprises > 0


if __name__ == "__main__":
    sys.exit(main())
