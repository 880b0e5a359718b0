"""Runs `coldroom.cluster` on two Ray nodes that cannot see this folder, and kills a worker midway."""

import glob
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through `cargo xtask test`"
os.environ.update(RAY_USAGE_STATS_ENABLED="0")
os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
os.environ["RAY_raylet_start_wait_time_s"] = "120"  # Ray gives a busy machine only 30.
HERE = Path.cwd()
ADDRESS = "127.0.0.1:6379"


def start_node(name, *flags):
    # In its own PID namespace, all of a node ends with the one process that was started.
    hide = 'mount -t tmpfs none "$0" && exec "$@"'
    command = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", hide, HERE]
    command += [Path(sys.executable).with_name("ray"), "start", "--block", "--num-cpus=1"]
    command += ["--node-ip-address=127.0.0.1", "--object-store-memory=80000000"]
    env = {**os.environ, "COLDROOM_STORE": str(HERE.parent / name), "TMPDIR": str(HERE.parent)}
    command += ["--disable-usage-stats", *flags]
    return subprocess.Popen(command, cwd="/", env=env, stdout=sys.stderr)


def read(path):
    """Nothing, if the process or thread ended while it was looked at."""
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def busy_worker(pid):
    """The descendant of `pid` that is running a cell."""
    lists = glob.glob(f"/proc/{pid}/task/*/children")
    for child in [int(child) for path in lists for child in read(path).split()]:
        if b"--cell=" in read(f"/proc/{child}/cmdline"):
            return pid
        if worker := busy_worker(child):
            return worker
    return None


def kill_midway():
    # Ray chooses the nodes, and may give all the later cells to one.
    while True:
        time.sleep(0.02)
        finished = glob.glob("spread/**/result.json", recursive=True)
        if len(finished) >= 6 and (pid := busy_worker(os.getpid())):
            os.kill(pid, signal.SIGKILL)
            return print("killed a worker", file=sys.stderr)


nodes = [start_node("head", "--head", "--include-dashboard=false", f"--temp-dir={HERE.parent}/r")]
try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from coldroom import cluster

    deadline = time.monotonic() + 180
    while not list(HERE.parent.glob("r/session_latest/sockets/raylet")):
        assert time.monotonic() < deadline and nodes[0].poll() is None, "the head did not start"
        time.sleep(0.1)
    nodes.append(start_node("second", f"--address={ADDRESS}"))
    ray.init(address=ADDRESS, log_to_driver=False, _node_ip_address="127.0.0.1")
    while ray.cluster_resources().get("CPU") != 2:
        assert time.monotonic() < deadline, "the second node did not join"
        time.sleep(0.1)
    # On a busy machine, one node could finish every cell before the other has started a worker.
    for node in ray.nodes():
        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ray.get(ray.remote(lambda: None).options(scheduling_strategy=there).remote())
    threading.Thread(target=kill_midway, daemon=True).start()
    status = cluster.main(sys.argv[1:])
    ray.shutdown()
finally:
    for node in nodes:
        node.kill()
        node.wait()
sys.exit(status)
