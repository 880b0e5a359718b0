"""Commands in the background: streams, a terminal, and what they leave behind."""

import asyncio
import os
import signal
import threading
from pathlib import Path

import pytest

import coldroom
from coldroom import documents

HOLDER = ["flock", "/tmp/lock", "sh", "-c", "echo up; sleep 600 & wait"]
TAKE_LOCK = ["flock", "/tmp/lock", "true"]


def held():
    """This process's descriptors, threads of commands, and children."""
    tasks = Path("/proc/self/task").iterdir()
    children = [(task / "children").read_text() for task in tasks if task.name == str(os.getpid())]
    jobs = [thread for thread in threading.enumerate() if thread.name == "coldroom-job"]
    return sorted(os.listdir("/proc/self/fd")), jobs, children


@pytest.fixture
def box():
    before = held()
    with coldroom.Sandbox(None, timeout=120) as started:
        yield started
    assert held() == before


def read_until(process, wanted):
    seen = b""
    for output in process:
        seen += output.stdout
        if wanted in seen:
            return seen
    raise AssertionError(f"the command ended with {seen!r}")


def test_a_command_answers_each_line_before_it_gets_the_next(box):
    script = 'while read -r word; do echo "got $word"; done; echo bye >&2; exit 3'
    process = box.spawn(["sh", "-c", script], stdin=True)
    for word in ("one", "two"):
        process.write(f"{word}\n")
        assert read_until(process, b"\n") == f"got {word}\n".encode()
    assert process.poll() is None and not process.read(timeout=0)
    process.close_stdin()
    result = process.wait()
    assert (result.returncode, result.stdout, result.stderr) == (3, b"", b"bye\n")
    assert process.poll() == result
    assert list(process) == [coldroom.Output(b"", b"bye\n")]


def test_a_command_waits_for_no_reader_and_its_output_is_bounded(box):
    data = os.urandom(3 << 20)
    process = box.spawn(["cat"], stdin=True)
    process.write(data)
    process.close_stdin()
    assert process.wait().stdout == data
    cut = box.spawn(["head", "-c", "1M", "/dev/zero"], max_output=10).wait()
    assert (len(cut.stdout), cut.limits_hit) == (10, ["output"])


def test_input_that_cannot_arrive_is_an_error(box):
    without = box.spawn(["cat"])
    assert without.wait().success
    with pytest.raises(ValueError, match="stdin=True"):
        without.write("late")
    with pytest.raises(BrokenPipeError):
        box.spawn(["true"], stdin=True).write(bytes(3 << 20))


def test_a_kill_ends_the_descendants_and_a_wait_that_times_out_does_not(box):
    with box.spawn(HOLDER) as process:
        read_until(process, b"up")
        with pytest.raises(TimeoutError):
            process.wait(0.01)
        assert not box.exec(["flock", "--nonblock", "/tmp/lock", "true"]).success
    assert box.exec(TAKE_LOCK).success
    result = process.wait()
    assert result.returncode == 137 and result.report["cancelled"]
    assert set(result.report) == set(documents.ExecReport.__annotations__)
    assert box.spawn(["sleep", "600"], timeout=0.05).wait().timed_out


def test_a_signal_reaches_the_command(box):
    process = box.spawn(["sh", "-c", "trap 'exit 7' TERM; echo up; while :; do sleep 0.01; done"])
    read_until(process, b"up")
    with pytest.raises(ValueError, match="call `kill`"):
        process.send_signal(signal.SIGSTOP)
    process.send_signal(signal.SIGTERM)
    assert process.wait().returncode == 7


def test_a_terminal_has_a_size_echoes_once_and_acts_on_keys(box):
    script = """read -r word; echo "$word $TERM $(stty size)" >&2
        until [ "$(stty size)" = '50 132' ]; do sleep 0.01; done; echo resized; exec cat"""
    process = box.spawn(["sh", "-c", script], terminal=(30, 100))
    process.write("early\r")
    assert read_until(process, b"100\r\n") == b"early\r\nearly xterm-256color 30 100\r\n"
    process.resize(50, 132)
    read_until(process, b"resized")
    process.write(b"\x03")
    assert process.wait().returncode == 130

    process = box.spawn(["cat"], terminal=(24, 80))
    process.close_stdin()
    assert process.wait().success
    for size in (True, (0, 80), (24, 1 << 16)):
        with pytest.raises(ValueError, match="ROWS, COLUMNS"):
            box.spawn(["true"], terminal=size)


@pytest.mark.parametrize("terminal", [None, (24, 80)])
def test_a_refusal_is_raised_by_the_handle(box, terminal):
    process = box.spawn(["true"], cwd="/missing", terminal=terminal)
    for call in (process.wait, process.poll, lambda: list(process)):
        with pytest.raises(coldroom.ColdroomError, match="/missing") as raised:
            call()
        assert raised.value.argument == "path"


def test_a_stop_ends_the_commands_whose_handles_were_dropped(box):
    before = held()
    box.spawn(["sleep", "600"], terminal=(24, 80))
    kept = box.spawn(HOLDER, stdin=True)
    read_until(kept, b"up")
    assert held() != before
    box.stop()
    assert kept.poll().returncode == 137 and held() == before


def test_stderr_can_be_merged_in_the_order_of_writing(box):
    script = "for n in 1 2 3; do echo $n; echo e$n >&2; done"
    assert box.exec(["sh", "-c", script], merge_stderr=True).stdout == b"1\ne1\n2\ne2\n3\ne3\n"
    with pytest.raises(coldroom.ColdroomError, match="/missing"):
        box.exec(["true"], cwd="/missing", merge_stderr=True)


def test_asyncio_has_the_same_handle_and_a_cancelled_read_loses_nothing():
    async def main():
        async with coldroom.AsyncSandbox(None, timeout=120) as box:
            before = held()
            process = await box.spawn(["cat"], stdin=True)
            reading = asyncio.create_task(process.read())
            await asyncio.sleep(0)
            reading.cancel()
            assert not await process.read(timeout=0) and process.poll() is None
            await process.write("one")
            process.close_stdin()
            assert b"".join([output.stdout async for output in process]) == b"one"
            assert (await process.wait()).success

            async with await box.spawn(HOLDER, terminal=(24, 80)) as holder:
                assert await holder.read()
                with pytest.raises(TimeoutError):
                    await holder.wait(0.01)
            assert holder.poll().returncode == 137 and held() == before
            assert (await box.exec(TAKE_LOCK)).success

    asyncio.run(main())
