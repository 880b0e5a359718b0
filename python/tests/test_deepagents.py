"""LangChain's suite for sandbox backends, and the provider as its CLI loads it."""

import importlib.metadata
import os
import tomllib
from pathlib import Path

import pytest
from deepagents import create_deep_agent
from deepagents_code.integrations.sandbox_provider import SandboxNotFoundError
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import SandboxIntegrationTests

import coldroom
from coldroom.deepagents import Backend

#: These ask of inherited methods what deepagents no longer does: relative paths and directories
#: from `glob`, and an error from `write` over a file. They fail on a plain local backend too.
OUTDATED = {
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
}


class TestConformance(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        with coldroom.Sandbox(None, env={"PATH": "/tmp/bin:/usr/bin:/bin"}) as box:
            # Two tests call `python`, which Debian lacks.
            box.exec(["sh", "-c", "mkdir /tmp/bin; ln -s /usr/bin/python3 /tmp/bin/python"])
            yield Backend(box)

    @pytest.fixture(autouse=True)
    def outdated(self, request):
        if request.node.name in OUTDATED:
            request.applymarker(pytest.mark.xfail(strict=True, raises=AssertionError))


@pytest.fixture
def provider():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    group = "deepagents_code.sandbox_providers"
    value = project["entry-points"][group]["coldroom"]
    return importlib.metadata.EntryPoint("coldroom", value, group).load()()


def test_a_command_that_is_long_late_or_loud_gets_an_answer():
    with coldroom.Sandbox(None, max_output=100) as box:
        backend = Backend(box)
        long = backend.execute(f"cat; wc -c <<'END'\n{'x' * 300_000}\nEND\nexit 3")
        assert (long.output.strip(), long.exit_code) == ("300001", 3)
        late = backend.execute("echo early >&2; sleep 600", timeout=1)
        assert late.exit_code == 124 and "time was up" in late.output
        assert backend.execute("seq 1000").truncated
        assert backend.execute("echo \0").exit_code == 1
        answers = backend.upload_files([("/usr/new", b""), ("/tmp/new", b""), ("/tmp", b"")])
        assert [answer.error for answer in answers] == ["permission_denied", None, "is_directory"]


def test_the_provider_makes_finds_and_deletes_a_sandbox(provider):
    backend = provider.get_or_create()
    made = backend.execute("echo kept > note; pwd")
    assert made.output == f"{provider.metadata.working_dir}\n"
    another = type(provider)()
    assert another.get_or_create(sandbox_id=backend.id).execute("cat note").output == "kept\n"
    name = backend.id
    provider.delete(sandbox_id=name)
    for call in (provider.get_or_create, provider.delete):
        with pytest.raises(SandboxNotFoundError):
            call(sandbox_id=name)


def test_the_provider_shows_a_project_only_if_it_is_named(provider, tmp_path):
    backend = provider.get_or_create(workspace=os.fspath(tmp_path))
    assert backend.write("/workspace/note", "written").error is None
    provider.delete(sandbox_id=backend.id)
    assert (tmp_path / "note").read_text() == "written"


def test_an_agent_with_a_scripted_model_writes_and_runs_a_file():
    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **named):
            return self

    calls = [
        {"id": "1", "name": "write_file", "args": {"file_path": "/tmp/s", "content": "uname -n"}},
        {"id": "2", "name": "execute", "args": {"command": "sh /tmp/s"}},
    ]
    answers = [AIMessage("", tool_calls=[call]) for call in calls] + [AIMessage("done")]
    with coldroom.Sandbox(None) as box:
        agent = create_deep_agent(Scripted(messages=iter(answers)), backend=Backend(box))
        messages = agent.invoke({"messages": [("user", "Go.")]})["messages"]
    assert messages[-2].text.startswith("coldroom\n")
