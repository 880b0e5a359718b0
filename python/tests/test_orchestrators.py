"""Inspect AI's own conformance checks, and an episode of each orchestrator with a scripted model."""

import os

import pytest
import pytest_asyncio
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util._sandbox.self_check import *
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments import get_environment
from minisweagent.models.test_models import DeterministicModel, make_output

from coldroom.inspect import ColdroomEnvironment

MAKE_ACCOUNTS = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest_asyncio.fixture
async def sandbox_env(request):
    if os.geteuid() != 0 and request.node.originalname in MAKE_ACCOUNTS:
        request.applymarker(pytest.mark.xfail(strict=True, reason="only root has ids to spare"))
    environments = await ColdroomEnvironment.sample_init("check", None, {})
    yield environments["default"]
    await ColdroomEnvironment.sample_cleanup("check", None, environments, False)


def test_an_inspect_eval_runs_its_bash_tool_in_a_sandbox(tmp_path):
    call = ModelOutput.for_tool_call("mockllm/model", "bash", {"command": "cat given; uname -n"})
    outputs = [call, ModelOutput.from_content("mockllm/model", "done")]
    for output in outputs:
        # Without this, Inspect downloads a tokenizer to count with.
        output.usage = ModelUsage()
    sample = Sample(input="Look.", files={"given": "from the sample\n"})
    task = Task(dataset=[sample], solver=[use_tools(bash()), generate()], sandbox="coldroom")
    [log] = eval(
        task,
        model=get_model("mockllm/model", custom_outputs=outputs),
        log_dir=str(tmp_path),
        display="none",
    )
    assert log.status == "success", log.error
    assert [m.text for m in log.samples[0].messages if m.role == "tool"] == [
        "from the sample\ncoldroom\n"
    ]


def test_a_mini_swe_agent_episode_runs_in_a_sandbox(tmp_path):
    scripts = [
        "uname -n > /tmp/kept; touch made",
        "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; cat /tmp/kept",
    ]
    model = DeterministicModel(
        outputs=[make_output("next", [{"command": script}], cost=0) for script in scripts]
    )
    environment = get_environment(
        {"environment_class": "coldroom.minisweagent.Environment", "cwd": str(tmp_path)}
    )
    result = DefaultAgent(
        model, environment, system_template="Work.", instance_template="{{task}}"
    ).run("Go.")
    environment.cleanup()
    assert (result["exit_status"], result["submission"]) == ("Submitted", "coldroom\n")
    assert (tmp_path / "made").exists()
