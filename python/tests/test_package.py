"""The package's own calls. tests/it/python.rs runs these."""

import asyncio
import errno

import pytest

import coldroom


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/note").write_text("hello")
    return tmp_path / "app"


def test_a_result_tells_failure_timeout_and_refusal_apart(app):
    assert coldroom.run(["cat", "note", "-"], workspace=app, input=b"\xff").stdout == b"hello\xff"
    denied = coldroom.run(["touch", "new"], workspace=app, role="planner")
    assert denied.report["violations"][0]["target"] == str(app / "new") and not denied.success
    late = coldroom.run(["sleep", "60"], workspace=app, timeout=0.1)
    assert late.timed_out and late.limits_hit == ["timeout"] and not late.out_of_memory
    assert not coldroom.run(["sh", "-c", "exit 124"], workspace=app).timed_out
    assert coldroom.run(["sh", "-c", "exit 125"], workspace=app).returncode == 125
    with pytest.raises(coldroom.ColdroomError, match="write access"):
        coldroom.run(["true"], workspace=app, role="planner", rw=[app])


def test_a_sandbox_moves_files_and_its_candidate_is_tested(app, tmp_path):
    with coldroom.Sandbox(app, env={"A": "--not-a-flag"}) as box:
        box.write_file("deep/data", b"\0\xff")
        assert box.read_file("deep/data") == b"\0\xff"
        assert box.exec(
            ["sh", "-c", "echo $A $B; pwd"], env={"B": "b"}, cwd="deep"
        ).stdout.decode().split() == ["--not-a-flag", "b", str(app / "deep")]
        with pytest.raises(FileNotFoundError):
            box.read_file("missing")
        with pytest.raises(PermissionError):
            box.write_file("/usr/new", b"")
        with pytest.raises(OSError) as endless:
            box.read_file("/dev/zero", limit=10)
        assert endless.value.errno == errno.EFBIG
        box.copy_in(app / "note", "/tmp")
        box.copy_out("/tmp/note", tmp_path / "back")
        candidate = box.freeze()
    assert (tmp_path / "back").read_text() == "hello" and candidate == coldroom.freeze(app)
    result = coldroom.qa(
        ["test", "-f", "deep/data"], candidate=candidate, receipt=tmp_path / "receipt"
    )
    assert result.verdict == "pass" and (tmp_path / "receipt").exists()


def test_commands_run_at_once_in_asyncio_and_a_cancelled_one_is_killed(app):
    async def main():
        async with coldroom.AsyncSandbox(app) as box:
            await box.exec(["mkfifo", "/tmp/meet"])
            _, met = await asyncio.gather(
                box.exec(["sh", "-c", "echo met > /tmp/meet"]), box.exec(["cat", "/tmp/meet"])
            )
            assert met.stdout == b"met\n"
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(box.exec(["flock", "/tmp/lock", "sleep", "60"]), 1)
            assert (await box.exec(["flock", "/tmp/lock", "true"], timeout=20)).success
        assert (await coldroom.qa_async(["true"], workspace=app)).verdict == "pass"

    asyncio.run(main())
