"""Unmodified Harbor on Coldroom: whole trials by its CLI, and the environment's own calls."""

import contextlib
import http.server
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from harbor.environments.base import SandboxBuildFailedError
from harbor.models.task.config import EnvironmentConfig, NetworkPolicy
from harbor.models.trial.paths import TrialPaths

import coldroom
from coldroom.harbor import Environment

ENTRYPOINT = '#!/bin/sh\nhttpd -p 80 -h /app\nexec "$@"\n'
REWARD = "#!/bin/sh\nif {}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"


def write(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
        (top / name).chmod(0o755)


def task(top, solution, test, environment, settings=""):
    files = {"instruction.md": "Do it.", "task.toml": settings}
    files["solution/solve.sh"] = f"#!/bin/sh\n{solution}\n"
    files["tests/test.sh"] = REWARD.format(test)
    write(top, files | {f"environment/{name}": text for name, text in environment.items()})


def test_the_oracle_scores_one_and_nop_zero(image, has_users, tmp_path):
    tasks = tmp_path / "tasks"
    recipe = f'FROM {image}\nWORKDIR /app\nCOPY enter /\nENTRYPOINT ["/enter"]\n'
    served = 'test "$(wget -qO- http://localhost/page)" = made'
    task(tasks / "built", "echo made > page", served, {"Dockerfile": recipe, "enter": ENTRYPOINT})
    user = "agent" if has_users else "root"
    settings = f"""[agent]\nuser = "{user}"\n[environment]\ndocker_image = "{image}"
        workdir = "/srv/work"\nnetwork_mode = "no-network"\nenv = {{ WORD = "set" }}"""
    solution = 'echo "$(id -un) $WORD $(cat given)" > /tmp/said'
    said = f'test "$(cat /tmp/said)" = "{user} set given"'
    task(tasks / "prebuilt", solution, said, {"given": "given"}, settings)
    task(tasks / "compose", "true", "true", {"docker-compose.yaml": "services: {}"})
    job = {"agents": [{"name": "oracle"}, {"name": "nop"}], "datasets": [{"path": str(tasks)}]}
    (tmp_path / "job.json").write_text(json.dumps(job))

    harbor = [Path(sys.executable).with_name("harbor"), "run", "--config", "job.json"]
    harbor += ["--env", "coldroom.harbor:Environment", "--ek", "env=MIRROR=here", "--yes"]
    variables = {**os.environ, "HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    subprocess.run(harbor, cwd=tmp_path, env=variables, check=True)

    outcomes = {}
    for file in tmp_path.glob("jobs/*/*/result.json"):
        trial = json.loads(file.read_text())
        error = trial["exception_info"]
        outcome = error["exception_message"] if error else trial["verifier_result"]["rewards"]
        outcomes[trial["task_name"], trial["agent_info"]["name"]] = outcome
    for agent, reward in (("oracle", 1), ("nop", 0)):
        assert outcomes["built", agent] == outcomes["prebuilt", agent] == {"reward": reward}
        assert "does not run Docker Compose" in outcomes["compose", agent]


@pytest.fixture
def started(image, tmp_path):
    @contextlib.asynccontextmanager
    async def start(dockerfile=None, config=None, **named):
        (tmp_path / "environment").mkdir(exist_ok=True)
        if dockerfile is not None:
            write(tmp_path, {"environment/Dockerfile": f"FROM {image}\n{dockerfile}\n"})
        config = EnvironmentConfig(docker_image=None if dockerfile else image, **config or {})
        paths = TrialPaths(tmp_path / "trial")
        environment = Environment(tmp_path / "environment", "own", "own", paths, config, **named)
        await environment.start(force_build=False)
        try:
            yield environment
        finally:
            await environment.stop(delete=True)

    yield start
    listing = subprocess.check_output([os.environ["COLDROOM_BIN"], "ps", "--json"])
    assert json.loads(listing)["sandboxes"] == []


async def test_a_command_ends_as_it_does_in_docker(started):
    async with started(persistent_env={"A": "kept", "B": "lost"}) as environment:
        heard = []

        async def listen(text, stream):
            heard.append(text)

        with environment.scoped_output_callback(listen):
            script = "echo $A; echo $B >&2; pwd; exit 3"
            result = await environment.exec(script, cwd="/etc", env={"B": "given"})
        assert (result.stdout, result.return_code) == ("kept\ngiven\n/etc\n", 3)
        assert "".join(heard) == result.stdout
        assert (await environment.exec("true", cwd="/missing")).return_code == 126
        with pytest.raises(RuntimeError, match="timed out after 1 seconds"):
            await environment.exec("sleep 600", timeout_sec=1)


async def test_the_images_user_runs_commands_and_root_copies(started, has_users, tmp_path):
    user = "agent" if has_users else "root"
    write(tmp_path, {"source/tool": "new", "source/deep/file": "deep"})
    (tmp_path / "source/link").symlink_to("tool")
    async with started(f"RUN mkdir /in; echo old | tee /in/tool /in/kept\nUSER {user}") as box:
        assert (await box.exec("id -un")).stdout == f"{user}\n"
        await box.upload_dir(tmp_path / "source", "/in")
        await box.upload_file(tmp_path / "source/tool", "/root/new/")
        script = "cat in/link in/kept in/deep/file; stat -c ' %u %a' in/tool root/new/tool"
        result = await box.exec(script, cwd="/", user=0)
        assert result.stdout == "newold\ndeep 0 755\n 0 755\n"

        write(tmp_path, {"back/tool": "stale", "back/deep/mine": "mine"})
        await box.download_dir("/in", tmp_path / "back")
        await box.download_file("/root/new/tool", tmp_path / "back/deep")
        with pytest.raises(coldroom.ColdroomError, match="No such file"):
            await box.download_file("/missing", tmp_path / "back/missing")
    files = (path for path in (tmp_path / "back").rglob("*") if path.is_file())
    assert {str(path.relative_to(tmp_path / "back")): path.read_text() for path in files} == {
        **dict.fromkeys(["tool", "link", "deep/tool"], "new"),
        "kept": "old\n",
        "deep/file": "deep",
        "deep/mine": "mine",
    }


async def test_a_download_has_no_symlink_to_another_file_of_the_host(started, tmp_path):
    write(tmp_path, {"canary": "of the host"})
    async with started() as environment:
        await environment.exec(
            f"""mkdir -p /out/deep; cd /out; echo inside > file; ln -s ../file deep/stays
            ln -s {tmp_path}/canary absolute; ln -s ../canary above
            ln -s .. deep/top; ln -s deep/top/../canary around"""
        )
        await environment.download_dir("/out", tmp_path / "back")
        await environment.download_file("/out/deep/stays", tmp_path / "followed")
        with pytest.raises(coldroom.ColdroomError):
            await environment.download_file("/out/absolute", tmp_path / "refused")
    assert sorted(os.listdir(tmp_path / "back")) == ["deep", "file"]
    for path in ("back/deep/stays", "followed"):
        assert (tmp_path / path).read_text() == "inside\n"


@pytest.fixture
def port(tmp_path):
    class Mirror(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"mirrored")

    with http.server.HTTPServer(("127.0.0.2", 0), Mirror) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server.server_port
        server.shutdown()
        thread.join()


async def test_a_mirror_serves_builds_and_public_tasks_and_no_others(started, port):
    fetch = f"wget -qO- http://127.0.0.2:{port}/"
    for mode, hosts, reaches in [
        ("public", [], True),
        ("no-network", [], False),
        ("allowlist", ["*.example.invalid", "192.0.2.0/24", "2001:db8::/32", "2001:db8::1"], False),
        ("allowlist", ["127.0.0.2"], True),
    ]:
        policy = NetworkPolicy(network_mode=mode, allowed_hosts=hosts)
        named = {"network_policy": policy, "allow_hosts": f"127.0.0.2:{port}"}
        async with started(f"RUN {fetch} > /fetched", **named) as environment:
            assert (await environment.exec("cat /fetched")).stdout == "mirrored"
            assert ((await environment.exec(fetch)).stdout == "mirrored") == reaches, policy
            if mode == "public":
                with pytest.raises(ValueError, match="cannot change network policy"):
                    await environment.set_network_policy(NetworkPolicy(network_mode="no-network"))


async def test_a_limit_holds_or_is_refused_with_the_way_on(started):
    hog = "head -c 80000000 /dev/zero | tail -c 80000000 | wc -c"
    try:
        async with started(config={"memory_mb": 32}) as environment:
            assert "80000000" not in (await environment.exec(hog)).stdout
    except coldroom.ColdroomError as error:
        assert "`--memory ignore`" in str(error)
    async with started(config={"memory_mb": 32}, memory_enforcement_policy="ignore") as environment:
        assert (await environment.exec(hog)).stdout == "80000000\n"


async def test_a_start_that_cannot_work_says_why(started):
    mount = {"type": "bind", "source": "/srv", "target": "/data"}
    for dockerfile, named, error, cause in [
        ("RUN echo broken here; false", {}, SandboxBuildFailedError, "broken here"),
        ("ENTRYPOINT echo gone; exit 3", {}, coldroom.ColdroomError, "ended with 3.*gone"),
        (None, {"mounts": [mount]}, ValueError, "cannot mount /srv at /data"),
        (None, {"alow_hosts": "a"}, ValueError, "Unknown option 'alow_hosts'"),
    ]:
        with pytest.raises(error, match=cause):
            async with started(dockerfile, **named):
                pass
