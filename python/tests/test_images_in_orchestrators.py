"""Inspect on a Dockerfile, a Compose file and an image, and mini-swe-agent's SWE-bench runner."""

import gc
import json
import os
import random
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from inspect_ai import eval
from inspect_ai.util import ComposeConfig
from minisweagent.config import get_config_from_spec
from minisweagent.models.test_models import make_output
from minisweagent.run.benchmarks import swebench
from minisweagent.run.benchmarks.utils.batch_progress import RunBatchProgressManager
from minisweagent.utils.serialize import recursive_merge

import coldroom
from coldroom._compose import service_of
from coldroom.inspect import ColdroomEnvironment

TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

@solver
def look():
    async def solve(state, generate):
        result = await sandbox().exec(["sh", "-c", "pwd; cat given /built /entered; echo $WORD"])
        state.store.set("seen", result.stdout.split())
        return state
    return solve

@task
def own():
    configs = {
        "plain": None,
        "dockerfile": "env/Dockerfile",
        "directory": "env",
        "compose": "env/compose.yaml",
        "image": "inspected:1",
    }
    samples = [
        Sample("Look.", id=name, sandbox=("coldroom", config), files={"given": "given\\n"},
               metadata={"word": "meta"})
        for name, config in configs.items()
    ]
    return Task(dataset=samples, solver=look(), sandbox="coldroom")
"""
COMPOSE = """
services:
  default:
    build: .
    command: tail -f /dev/null
    init: true
    network_mode: none
    working_dir: /elsewhere
    environment:
      WORD: ${SAMPLE_METADATA_WORD}-${UNSET_HERE:-default}
    x-local: true
"""


def running():
    listing = subprocess.check_output([os.environ["COLDROOM_BIN"], "ps", "--json"])
    return json.loads(listing)["sandboxes"]


def test_an_inspect_task_names_its_machine_in_any_usual_way(image, tmp_path, monkeypatch):
    (tmp_path / "task/env").mkdir(parents=True)
    (tmp_path / "task/own.py").write_text(TASK)
    (tmp_path / "task/Dockerfile").write_text(f"FROM {image}\nWORKDIR /top\n")
    (tmp_path / "task/env/compose.yaml").write_text("\ufeff" + COMPOSE.replace("\n", "\r\n"))
    (tmp_path / "task/env/Dockerfile").write_text(
        f"FROM {image}\nWORKDIR /app\nRUN echo built > /built\n"
        """ENTRYPOINT ["sh", "-c", "echo entered > /entered; exec \\"$@\\"", "sh"]\n"""
    )
    coldroom.build_image(tmp_path / "task/env", tag="inspected:1")
    monkeypatch.chdir(tmp_path)
    [log] = eval("task/own.py", model="mockllm/model", log_dir="logs", display="none")
    assert log.status == "success", log.error
    assert {sample.id: sample.store["seen"] for sample in log.samples} == {
        # A Dockerfile counts only where it is named.
        "plain": ["/coldroom/home", "given"],
        "dockerfile": ["/app", "given", "built", "entered"],
        "directory": ["/app", "given", "built", "entered"],
        "compose": ["/elsewhere", "given", "built", "entered", "meta-default"],
        "image": ["/app", "given", "built"],
    }
    assert running() == []


def test_a_docker_tasks_own_dockerfile_is_carried_over(image, tmp_path, monkeypatch):
    own = TASK[: TASK.index("    configs")] + (
        "    samples = [Sample('Look.')]\n"
        "    return Task(dataset=samples, solver=look(), sandbox=('docker', 'Dockerfile'))\n"
    )
    (tmp_path / "own.py").write_text(own)
    (tmp_path / "Dockerfile").write_text(f"FROM {image}\nRUN echo built > /built\n")
    monkeypatch.chdir(tmp_path)
    [log] = eval("own.py", model="mockllm/model", sandbox="coldroom", display="none")
    assert log.status == "success", log.error
    assert log.samples[0].store["seen"] == ["/", "built"]


def service(**keys):
    config = ComposeConfig.model_validate({"services": {"default": keys}})
    return service_of(config, Path("/task"), {"a": "$a"})


def test_a_compose_service_has_dockers_network_and_its_limits():
    assert service(image="a").options["allow_hosts"] == ["*:*"]
    options = service(image="a", network_mode="none", mem_limit="0.5GB", cpus=1.5).options
    assert options == {"env": [], "memory": 1 << 29, "cpus": 1.5}


@pytest.mark.parametrize(
    ("services", "cause"),
    [
        ({"a": {"image": "a"}, "b": {"image": "b"}}, r"2 services \(a, b\)"),
        ({"a": {"image": "a", "privileged": True, "volumes": ["a:/a"]}}, "`privileged`, `volumes`"),
        ({"a": {"image": "a", "network_mode": "host"}}, "network_mode: host"),
        ({"a": {"image": "${A:?needed}"}}, "can only start"),
        ({"a": {"image": "a", "mem_limit": "much"}}, "the size 'much'"),
        ({"a": {}}, "neither `image` nor `build`"),
    ],
)
async def test_the_rest_of_compose_is_refused_by_name(services, cause):
    config = ComposeConfig.model_validate({"services": services})
    with pytest.raises(ValueError, match=cause):
        await ColdroomEnvironment.sample_init("check", config, {})


def test_any_text_in_a_compose_file_is_substituted_once_or_refused():
    pieces = ["$", "$$", "{", "}", ":", "-", "x", "${SAMPLE_METADATA_A}", "${NOT_SET:-", "é"]
    seeded = random.Random(17)
    for _ in range(500):
        text = "".join(seeded.choices(pieces, k=seeded.randint(1, 6)))
        assert service(image=text.replace("$", "$$")).image == text
        try:
            service(image="a", user=text)
        except ValueError as error:
            assert "can only start" in str(error)
    assert service(image="${SAMPLE_METADATA_A}").image == "$a"


def episode(tmp_path, instance, settings):
    script = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; pwd; cat which started"
    model = {
        "model_class": "deterministic",
        "model_name": "deterministic",
        "outputs": [make_output("next", [{"command": script}], cost=0)],
    }
    config = recursive_merge(get_config_from_spec(swebench.DEFAULT_CONFIG_FILE), settings)
    progress = RunBatchProgressManager(1, tmp_path / "statuses.yaml")
    instance = {"problem_statement": "Go.", **instance}
    swebench.process_instance(instance, tmp_path, {**config, "model": model}, progress)
    return json.loads((tmp_path / "preds.json").read_text())[instance["instance_id"]]["model_patch"]


def test_the_swe_bench_runner_gets_each_instances_image(image, tmp_path, caplog):
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    settings = yaml.safe_load(re.search(r"```yaml\n(environment:.*?)```", page, re.DOTALL)[1])
    settings["run"]["env_startup_command"] += "echo {{ instance_id }} > started"
    tags = {"usual": "docker.io/swebench/sweb.eval.x86_64.a_1776_b-1:latest", "own": "own:1"}
    for which, tag in tags.items():
        recipe = f"FROM {image}\nRUN mkdir /testbed; echo {which} > /testbed/which\n"
        (tmp_path / "Dockerfile").write_text(recipe)
        coldroom.build_image(tmp_path, tag=tag)

    assert episode(tmp_path, {"instance_id": "A__b-1"}, settings) == "/testbed\nusual\nA__b-1\n"
    named = {"instance_id": "c", "image_name": "own:1"}
    assert episode(tmp_path, named, settings) == "/testbed\nown\nc\n"
    gc.collect()
    assert running() == []
    del settings["run"]
    assert episode(tmp_path, named, settings) == ""
    assert "the instance is not known" in caplog.text
