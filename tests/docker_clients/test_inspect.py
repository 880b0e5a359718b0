"""Inspect's own `docker` sandbox under its self-checks, and mini-swe-agent's Docker environment."""

import subprocess

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import sandbox
from inspect_ai.util._sandbox.docker.docker import DockerSandboxEnvironment
from inspect_ai.util._sandbox.self_check import *
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments import get_environment
from minisweagent.models.test_models import DeterministicModel, make_output

pytestmark = pytest.mark.asyncio(loop_scope="module")

IDS = ["docker", "run", "--rm", "base", "cat", "/proc/self/uid_map"]
HAS_USERS = subprocess.check_output(IDS).split()[-1] != b"1"
# Three make accounts, and three expect a mode to stop the container's user, which must not be root.
NEED_USERS = ("_as_user", "_not_allowed", "_without_permissions")

COMPOSE = """
services:
  default:
    image: debian
    x-local: true
    command: tail -f /dev/null
    init: true
    network_mode: none
    working_dir: /tmp
    stop_grace_period: 1s
"""


@pytest.fixture(scope="module")
async def shared(tmp_path_factory):
    config = tmp_path_factory.mktemp("task") / "compose.yaml"
    config.write_text(COMPOSE + ("    user: nobody\n" if HAS_USERS else ""))
    config = str(config)
    await DockerSandboxEnvironment.task_init("check", config)
    environments = await DockerSandboxEnvironment.sample_init("check", config, {})
    yield environments["default"]
    await DockerSandboxEnvironment.sample_cleanup("check", config, environments, False)
    await DockerSandboxEnvironment.task_cleanup("check", config, True)


@pytest.fixture
def sandbox_env(shared, request):
    if not HAS_USERS and request.node.originalname.endswith(NEED_USERS):
        request.applymarker(pytest.mark.xfail(strict=True, reason="containers have uid 0 alone"))
    return shared


@solver
def look():
    async def solve(state, generate):
        state.store.set("seen", (await sandbox().exec(["cat", "given", "/built"])).stdout)
        return state

    return solve


def test_an_inspect_task_builds_its_dockerfile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Dockerfile").write_text("FROM debian\nRUN echo built > /built\n")
    sample = Sample("Look.", files={"given": "given\n"})
    task = Task(dataset=[sample], solver=look(), sandbox=("docker", str(tmp_path / "Dockerfile")))
    [log] = eval(task, model="mockllm/model", display="none")
    assert log.status == "success", log.error
    assert log.samples[0].store["seen"] == "given\nbuilt\n"


def test_a_mini_swe_agent_episode_runs_in_a_container():
    scripts = ["pwd > /kept", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; cat /kept"]
    outputs = [make_output("next", [{"command": script}], cost=0) for script in scripts]
    environment = get_environment({"environment_class": "docker", "image": "debian", "cwd": "/bed"})
    model = DeterministicModel(outputs=outputs)
    agent = DefaultAgent(model, environment, system_template="Work.", instance_template="{{task}}")
    result = agent.run("Go.")
    environment.cleanup()
    assert (result["exit_status"], result["submission"]) == ("Submitted", "/bed\n")
