"""docker-py, SWE-ReX and the OpenAI Agents SDK, with nothing set but DOCKER_HOST."""

import contextlib
import io
import tarfile
from pathlib import Path

import aiohttp
import docker
import pytest
from agents.sandbox.sandboxes.docker import DockerSandboxClient, DockerSandboxClientOptions
from swerex.deployment.docker import DockerDeployment
from swerex.runtime.abstract import BashAction, Command, CreateBashSessionRequest


@pytest.fixture
def client():
    with contextlib.closing(docker.from_env()) as client:
        yield client


def test_docker_py_builds_runs_and_reports_failures(client):
    recipe = io.BytesIO(b"FROM base\nRUN echo built > /built\n")
    image, _ = client.images.build(fileobj=recipe, tag="own:1")
    assert image.tags == ["own:1"]
    assert client.containers.run(image, ["cat", "/built"], remove=True) == b"built\n"
    with pytest.raises(docker.errors.ContainerError, match="exit status 3.*the cause"):
        client.containers.run(image, ["sh", "-c", "echo the cause >&2; exit 3"], remove=True)
    with pytest.raises(docker.errors.ImageNotFound):
        client.images.get("absent")
    with pytest.raises(docker.errors.APIError, match="Privileged"):
        client.containers.run(image, "true", privileged=True)


def test_docker_py_works_in_a_container_as_swe_bench_does(client):
    container = client.containers.create("debian", "tail -f /dev/null", user="root", detach=True)
    container.start()
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(__file__, "given")
    container.put_archive("/srv", archive.getvalue())
    result = container.exec_run(["sh", "-c", "cat given; echo e >&2"], workdir="/srv", demux=True)
    assert result == (0, (Path(__file__).read_bytes(), b"e\n"))
    job = client.api.exec_create(container.id, "sh -c 'echo streamed; exit 2'")["Id"]
    assert b"".join(client.api.exec_start(job, stream=True)) == b"streamed\n"
    assert client.api.exec_inspect(job)["ExitCode"] == 2
    container.stop(timeout=15)
    container.remove(force=True)


async def test_swe_rex_keeps_a_shell_session(client):
    recipe = b"FROM debian\nENV PATH=/usr/local/lib/python3.11/dist-packages/bin:/usr/bin\n"
    recipe += b"RUN sed -i '1c#!/usr/bin/python3' $(command -v swerex-remote)\n"
    image, _ = client.images.build(fileobj=io.BytesIO(recipe), tag="with-swe-rex")
    deployment = DockerDeployment(image=image.tags[0])
    await deployment.start()
    try:
        runtime = deployment.runtime
        assert (await runtime.execute(Command(command=["pwd"]))).stdout == "/\n"
        await runtime.create_session(CreateBashSessionRequest())
        await runtime.run_in_session(BashAction(command="export WORD=kept"))
        assert (await runtime.run_in_session(BashAction(command="echo $WORD"))).output == "kept\n"
    finally:
        await deployment.stop()


@pytest.fixture
async def session(client):
    sandboxes = DockerSandboxClient(client)
    session = await sandboxes.create(options=DockerSandboxClientOptions("debian", (8000,)))
    async with session:
        yield session
    await sandboxes.delete(session)


async def test_the_agents_sdk_runs_commands_and_keeps_its_workspace(session):
    await session.write(Path("notes/file"), io.BytesIO(b"written"))
    result = await session.exec("cat notes/file; echo made > made; exit 3")
    assert (result.stdout, result.exit_code) == (b"written", 3)
    assert (await session.read(Path("made"))).read() == b"made\n"
    with tarfile.open(fileobj=await session.persist_workspace(), mode="r|") as tar:
        assert {Path(member.name).name for member in tar} >= {"file", "made"}


async def test_the_agents_sdk_has_a_terminal_and_a_port(session):
    script = "tty -s && read word && echo $word > page && exec python3 -u -m http.server 8000"
    shell = await session.pty_exec_start(script, tty=True, yield_time_s=0.3)
    said, typed = b"", "typed\n"
    while b"Serving HTTP" not in said:
        update = await session.pty_write_stdin(
            session_id=shell.process_id, chars=typed, yield_time_s=1
        )
        assert update.exit_code is None, update
        said, typed = said + update.output, ""
    port = await session.resolve_exposed_port(8000)
    async with aiohttp.request("GET", f"http://{port.host}:{port.port}/page") as page:
        assert await page.read() == b"typed\n"
