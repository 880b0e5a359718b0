"""Snapshots, forks, resets and images."""

import asyncio
import json
import os
import subprocess

import pytest

import coldroom
from coldroom import documents


def machine(image, kind=coldroom.Sandbox, **options):
    return kind(None, image=image, writable_root=True, **options)


def sh(box, script):
    result = box.exec(["sh", "-ec", script])
    assert result.success, result.stderr
    return result.stdout.decode().strip()


def test_forks_start_alike_and_do_not_meet(image):
    with machine(image, env={"A": "a"}) as box:
        sh(box, "echo one > /etc/site")
        with box.fork() as left, box.fork(name="right", env={"A": "b"}) as right:
            sh(left, "echo left >> /etc/site")
            sh(box, "rm /etc/site")
            assert sh(left, "echo $A; cat /etc/site") == "a\none\nleft"
            assert (right.name, sh(right, "echo $A; cat /etc/site")) == ("right", "b\none")


def test_a_fork_leaves_no_image_for_good(image, tmp_path):
    def cli(*words):
        command = [os.environ["COLDROOM_BIN"], f"--store={store}", *words, "--json"]
        return json.loads(subprocess.check_output(command))["images"]

    store = tmp_path / "store"
    coldroom.save_image(image, tmp_path / "base.tar")
    base = coldroom.pull_image(f"oci-archive:{tmp_path}/base.tar", store=store)
    with machine(base, store=store) as box:
        sh(box, "echo one > /state")
        with box.fork() as fork:
            assert [each["digest"] for each in cli("image", "list")] == [base]
        assert cli("gc") == []
        with fork:
            assert sh(fork, "cat /state") == "one"
        sh(box, "echo two > /state")
        wanted = box.snapshot()
        box.fork().stop()
    assert len(cli("gc")) == 1
    assert {each["digest"] for each in cli("image", "list")} == {base, wanted}


def test_a_reset_goes_back_to_the_image_or_to_a_snapshot(image):
    with machine(image) as box:
        sh(box, "echo one > /state")
        box.snapshot(tag="first:1")
        server = box.spawn(["sleep", "600"])
        with pytest.raises(coldroom.ColdroomError):
            box.reset("sha256:" + "0" * 64)
        assert server.poll() is None
        box.reset()
        assert server.poll() and not box.exec(["test", "-e", "/state"]).success
        box.reset("first:1")
        sh(box, "echo two > /state")
        box.snapshot(tag="first:1")
        box.reset()
        assert sh(box, "cat /state") == "one"


def test_only_a_machine_has_snapshots():
    with coldroom.Sandbox(None) as box:
        for call in (box.snapshot, box.fork):
            with pytest.raises(coldroom.ColdroomError, match="writable"):
                call()


def test_an_image_is_built_saved_and_pulled_into_another_store(image, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/note").write_text("note\n")
    recipe = tmp_path / "recipe"
    recipe.write_text(
        f'FROM {image} AS first\nARG WORD\nCOPY note /\nRUN echo "$WORD" | tee -a /note\n'
        'ENTRYPOINT ["env"]\nFROM first\nRUN echo broken here; exit 3\n'
    )
    progress = []
    named = {"file": recipe, "build_args": {"WORD": "--given"}, "on_progress": progress.append}
    built = coldroom.build_image(tmp_path / "app", tag="app:1", target="first", **named)
    assert b"--given" in b"".join(progress)
    settings = coldroom.inspect_image("app:1")
    assert (settings["digest"], settings["entrypoint"]) == (built, ["env"])
    assert set(documents.Image.__annotations__) <= set(settings)
    with pytest.raises(coldroom.ColdroomError, match="broken here"):
        coldroom.build_image(tmp_path / "app", **named)

    coldroom.save_image("app:1", tmp_path / "app.tar")
    store = tmp_path / "store"
    moved = coldroom.pull_image(f"oci-archive:{tmp_path}/app.tar", store=store)
    with machine(moved, store=store) as box:
        assert sh(box, "cat /note") == "note\n--given"
    coldroom.remove_image(moved, store=store)
    with pytest.raises(coldroom.ColdroomError):
        coldroom.inspect_image(moved, store=store)


def test_machines_of_one_network_reach_each_other_by_name(image):
    with machine(image, network="pair", name="web") as web:
        sh(web, "echo served > /tmp/index.html; httpd -p 80 -h /tmp")
        with web.fork() as member, machine(image) as stranger:
            assert sh(member, "wget -qO- http://web/") == "served"
            assert not stranger.exec(["wget", "-qO-", "http://web/"]).success


def test_asyncio_builds_forks_and_resets(image, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {image}\nRUN echo built > /state\n")

    async def main():
        built = await coldroom.build_image_async(tmp_path)
        async with machine(built, coldroom.AsyncSandbox) as box:
            await box.write_file("/state", b"changed")
            forks = await asyncio.gather(box.fork(), box.fork())
            snapshot = await box.snapshot()
            await box.reset()
            assert await box.read_file("/state") == b"built\n"
            await box.reset(snapshot)
            for each in (box, *forks):
                assert await each.read_file("/state") == b"changed"
            await asyncio.gather(*(fork.stop() for fork in forks))

    asyncio.run(main())
