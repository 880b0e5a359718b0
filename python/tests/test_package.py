"""The package's own calls. tests/it/python.rs runs these."""

import asyncio
import errno
import json
import os
import pickle
import socket
import subprocess
import threading
import time
import typing
from pathlib import Path

import pytest

import coldroom
from coldroom import documents


def schema(name):
    return json.loads((Path(__file__).parents[2] / f"schemas/{name}.json").read_text())


def kind_of(call, *arguments, **named):
    with pytest.raises(coldroom.ColdroomError) as raised:
        call(*arguments, **named)
    return raised.value.kind


def running():
    """The names of the sandboxes, once no start or stop is under way."""
    while threads := [thread for thread in threading.enumerate() if thread.name == "coldroom"]:
        threads[0].join()
    listing = subprocess.check_output([os.environ["COLDROOM_BIN"], "ps", "--json"])
    return [sandbox["name"] for sandbox in json.loads(listing)["sandboxes"]]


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


def test_an_error_has_a_kind_that_no_command_can_forge(app):
    with pytest.raises(coldroom.ColdroomError) as raised:
        coldroom.qa(["true"], candidate="abcdef012345")
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert error.kind == "not_found" and error.help and error.help in str(error)
    assert kind_of(coldroom.run, ["true"], workspace=app, timeout="soon") == "invalid"
    assert kind_of(coldroom.Sandbox(app, role="planner", rw=[app]).start) == "refused"
    assert coldroom.run(["printenv", "COLDROOM_ERROR_FILE"], workspace=app).returncode == 1
    with pytest.raises(coldroom.ColdroomError) as raised:
        coldroom.freeze(app / "missing")
    assert raised.value.errno == errno.ENOENT

    with coldroom.Sandbox(app) as box:
        with pytest.raises(coldroom.ColdroomError) as raised:
            box.read_file("note", user="no-such-user")
        assert (raised.value.kind, raised.value.argument) == ("unsupported", "user")
        assert not box.exec(["./note"]).report["executed"]
        assert box.exec(["sh", "-c", "exit 126"]).report["executed"]
        name = box.name
    box.name = name
    assert kind_of(box.read_file, "note") == "not_found"


def test_files_move_whatever_the_sandboxs_path_and_never_arrive_cut(app):
    with coldroom.Sandbox(app, env={"PATH": "/nowhere"}, max_output=1000) as box:
        box.write_file("large", bytes(1 << 20))
        assert (app / "large").stat().st_size == 1 << 20
        assert box.read_file("note", limit=5) == b"hello"
        for path, limit in [("note", 4), ("note", 0), ("large", 1 << 19)]:
            with pytest.raises(OSError) as raised:
                box.read_file(path, limit=limit)
            assert raised.value.errno == errno.EFBIG
        with pytest.raises(FileNotFoundError):
            box.read_file("missing", limit=1)
        with pytest.raises(IsADirectoryError):
            box.write_file("/tmp", bytes(1 << 20))


def test_a_base_asks_for_a_proof(app):
    base = coldroom.freeze(app)
    (app / "twice.py").write_text("def twice(n):\n    return 2 * n\n")
    for script, proven in (("assert twice.twice(2) == 4", True), ("twice.twice(2)", False)):
        words = ["python3", "-c", f"import twice; {script}"]
        result = coldroom.qa(words, workspace=app, base=base, trial_budget=30)
        assert (result.proven, result.returncode) == (proven, 0 if proven else 121)


def test_the_types_have_the_fields_of_the_documents(app):
    report = schema("report")
    assert set(documents.Report.__annotations__) == set(report["properties"])
    proof = ("Code", "CodeList", "Control", "ProofReport", "Trials")
    for name in ("Build", "Enforced", "PublishedPort", "Stream", "Usage", "Violation", *proof):
        fields = getattr(documents, name).__annotations__
        assert set(fields) == set(report["$defs"][name]["properties"])
    for name in ("Audit", "Layer", "Limit", "Op", "Role", "Source", "Verdict"):
        words = {word["const"] for word in report["$defs"][name]["oneOf"]}
        assert set(typing.get_args(getattr(documents, name))) == words

    explanation = coldroom.explain(app)
    assert set(explanation) | {"trace"} == set(documents.Explanation.__annotations__)
    assert set(explanation["limits"]) == set(documents.Limits.__annotations__)
    assert set(explanation["network"]) | {"member"} == set(documents.Network.__annotations__)
    for mount in explanation["mounts"]:
        assert set(mount) <= set(documents.Mount.__annotations__)
        assert mount["kind"] in typing.get_args(documents.MountKind)
    with coldroom.Sandbox(app, publish=["0:8000"]) as box:
        result = box.exec(["true"])
        port = box.published()[8000]
        socket.create_connection(("127.0.0.1", port)).close()
        assert box.stop()["published"] == [{"host": port, "inside": 8000}]
    (app.parent / "late").write_text("late")
    with coldroom.Sandbox(app) as box:
        assert not box.exec(["cat", "../late"]).success
        granted = box.allow(ro=[app.parent / "late"], publish=["0:8000"])
        assert box.exec(["cat", "../late"]).stdout == b"late"
        assert granted["published"] == [{"host": box.published()[8000], "inside": 8000}]
        assert kind_of(box.allow, ro=["/proc"]) == "refused"
        assert set(box.stop()["granted"][0]) == set(documents.LateGrant.__annotations__)
    assert set(result.report) == set(documents.ExecReport.__annotations__)
    assert isinstance(result, coldroom.Result) and type(result.report) is dict


def test_every_policy_key_is_a_keyword_that_the_program_takes(app):
    keys = set(schema("policy")["properties"]) - {"version", "role"}
    assert keys <= set(coldroom.Options.__annotations__)
    lists = {"env": "A=1", "allow_hosts": "a.invalid", "host_ports": 1, "publish": 2}
    lists |= {"secrets": "github", "network_aliases": "web"}
    switches = ("writable_root", "overlay", "ssh_agent", "checkpoint", "gpu", "trace")
    switches += ("docker", "docker_lenient")
    single = {"audit": "all", "network": "pair", **dict.fromkeys(switches, True)}
    for key in keys:
        value = [lists[key]] if key in lists else single.get(key, "1")
        # The flags are read before the policy file is found to be missing.
        with pytest.raises(coldroom.ColdroomError) as raised:
            coldroom.explain(app, policy=app / "missing", **{key: value})
        assert raised.value.errno == errno.ENOENT, key


def test_a_policy_is_explained_and_questioned(app):
    explanation = coldroom.explain(app, role="planner", timeout=90, publish=["8080:80"])
    assert explanation["limits"]["timeout"] == "1m 30s"
    assert explanation["network"]["publish"] == ["8080:80"]
    assert coldroom.can_write("note", workspace=app)
    assert not coldroom.can_write("note", workspace=app, protect=["note"])
    assert coldroom.can_read("note", workspace=app, role="tester")
    denied = coldroom.can_connect("a.invalid", workspace=app)
    assert not denied and denied.allow == {"allow_hosts": "a.invalid:443"}


def test_a_receipt_verifies_with_its_own_key_alone(app, tmp_path):
    receipt = tmp_path / "receipt"
    result = coldroom.qa(["grep", "given"], workspace=app, receipt=receipt, input="given")
    key = tmp_path / "key"
    key.write_text(coldroom.public_key())
    verified = coldroom.verify(receipt, key=key, store=tmp_path / "other")
    assert verified.verdict == "pass" and verified.report == result.report
    assert coldroom.verify(receipt, key=key.read_text(), store=tmp_path / "other") == verified
    assert verified.candidate == result.report["candidate"]
    key.write_text(coldroom.public_key(store=tmp_path / "other"))
    assert kind_of(coldroom.verify, receipt, key=key) == "corrupt"
    assert kind_of(coldroom.verify, verified.candidate) == "not_found"


def test_output_is_heard_while_the_command_runs_and_a_listeners_error_kills_it(app):
    script = "echo up; echo aside >&2; until [ -e go ]; do sleep 0.01; done; rm go"
    errors = []
    named = {"on_stdout": lambda _: (app / "go").touch(), "on_stderr": errors.append, "timeout": 60}
    results = [
        coldroom.run(["sh", "-c", script], workspace=app, **named),
        asyncio.run(coldroom.run_async(["sh", "-c", script], workspace=app, **named)),
    ]
    with coldroom.Sandbox(app) as box:
        results.append(box.exec(["sh", "-c", script], **named))
        holder = ["flock", "/tmp/lock", "sh", "-c", "echo up; sleep 600"]
        with pytest.raises(ZeroDivisionError):
            box.exec(holder, on_stdout=lambda _: 1 / 0)
        assert box.exec(["flock", "/tmp/lock", "true"], timeout=60).success
    assert [(result.returncode, result.stdout) for result in results] == [(0, b"up\n")] * 3
    assert b"".join(errors) == b"aside\n" * 3


def test_a_setting_with_no_effect_is_logged_when_there_is_no_report_yet(app, caplog):
    with coldroom.Sandbox(app, scratch_size="1M"):
        assert "`scratch_size` has no effect" in caplog.text


def test_the_default_limit_on_output_replaces_none_that_was_set(app, tmp_path):
    policy = tmp_path / "policy.toml"
    large = ["head", "-c", "17M", "/dev/zero"]
    for text, kept in [("max_output = 4", 4), ("", 16 << 20)]:
        policy.write_text(text)
        assert len(coldroom.run(large, workspace=app, policy=policy).stdout) == kept
    with coldroom.Sandbox(app, max_output="20M") as box:
        assert len(box.exec(large).stdout) == 17 << 20


def test_a_cancelled_start_or_stop_leaves_no_sandbox(app):
    async def cancel(work):
        task = asyncio.create_task(work)
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel(coldroom.AsyncSandbox(app).start()))
    assert running() == []
    box = asyncio.run(coldroom.AsyncSandbox(app).start())
    asyncio.run(cancel(box.stop()))
    assert running() == []


def test_a_second_start_orphans_no_sandbox(app):
    with coldroom.Sandbox(app).start() as box:
        assert running() == [box.name]

    async def main():
        box = coldroom.AsyncSandbox(app)
        await asyncio.gather(box.start(), box.start())
        assert running() == [box.name]
        await box.stop()

    asyncio.run(main())


def test_a_sandbox_that_is_not_running_says_so_and_hides_no_exception(app):
    box = coldroom.Sandbox(app, idle_timeout=0.05)
    for call in (box.stop, box.freeze, lambda: box.exec(["true"]), lambda: box.read_file("note")):
        with pytest.raises(coldroom.ColdroomError, match="not running"):
            call()
    with pytest.raises(KeyError), box:
        while running():
            time.sleep(0.01)
        raise KeyError


def test_a_stop_warns_of_an_unused_receipt_and_can_follow_a_refused_one(app, tmp_path):
    box = coldroom.Sandbox(app).start()
    with pytest.raises(coldroom.ColdroomError):
        box.stop(receipt=app / "note/receipt")
    assert "`receipt` has no effect" in box.stop(receipt=tmp_path / "receipt")["warnings"][0]


def test_a_call_that_always_has_a_project_warns_of_none(app, caplog, monkeypatch):
    monkeypatch.chdir(app)
    assert coldroom.run(["cat", "note"], workspace=None).stdout == b"hello"
    assert "`workspace=None`" in caplog.text


def test_an_async_listener_is_awaited_or_refused(app):
    heard = []

    async def listen(piece):
        await asyncio.sleep(0)
        heard.append(piece)

    asyncio.run(coldroom.run_async(["cat", "note"], workspace=app, on_stdout=listen))
    assert heard == [b"hello"]
    with pytest.raises(TypeError, match="cannot await"):
        coldroom.run(["true"], workspace=app, on_stderr=listen)
    with pytest.raises(TypeError, match="cannot await"):
        coldroom.run(["echo"], workspace=app, on_stdout=lambda piece: listen(piece.strip()))


def test_stderr_is_the_commands_own_and_warnings_are_in_the_report(app):
    os.mkfifo(app / "pipe")
    script = ["sh", "-c", "printf x >&2; mkdir new 2>/dev/null"]
    tested = coldroom.qa(script, workspace=app)
    assert tested.stderr == b"x" and "skipped pipe" in tested.report["warnings"][0]
    planned = coldroom.run(script, workspace=app, role="planner", scratch_size="1M")
    assert planned.stderr == b"x" and planned.report["warnings"] and planned.report["violations"]
    late = coldroom.run(["sleep", "60"], workspace=app, timeout=0.1)
    assert late.timed_out and late.stderr == b""


def test_the_first_releases_annotations_hold():
    assert typing.get_type_hints(coldroom.Result)["report"] == dict[str, typing.Any]
    for call in (coldroom.run, coldroom.qa, coldroom.Sandbox.exec):
        assert typing.get_type_hints(call)["return"] is coldroom.Result
    assert typing.get_type_hints(coldroom.Sandbox.stop)["return"] == dict[str, typing.Any]
