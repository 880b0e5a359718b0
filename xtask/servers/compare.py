"""Compares the gateway's token counts with llama.cpp's and LiteLLM's own.

Their figures come from their metrics and their logs, not from the replies that the gateway reads.
Arguments: the `coldroom` program, the folder of the need `servers`, and a GGUF model.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

KEY = "sk-made-up-server-key-for-loopback-only"
LLAMA = "http://127.0.0.1:8701"
LITELLM = "http://127.0.0.1:8702"
AGENT = """url=$OPENAI_BASE_URL$ANTHROPIC_BASE_URL$GOOGLE_GEMINI_BASE_URL$0
curl -sS --fail-with-body -H 'content-type: application/json' -d @- "$url" """


class Tokens(NamedTuple):
    input: int
    output: int


@dataclass
class Server:
    name: str
    url: str
    apis: list[str]
    # All that it has counted so far.
    total: Callable[[], Tokens]
    # Whether that leaves out the input that came from its cache.
    omits_cached: bool


def get(url: str) -> str:
    request = urllib.request.Request(url, headers={"authorization": f"Bearer {KEY}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return str(reply.read().decode())


@contextmanager
def serving(name: str, command: list[str], health: str) -> Iterator[None]:
    variables = {"PATH": os.environ["PATH"], "HOME": os.getcwd()}
    variables["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    variables["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
    log = Path(f"{name}.log")
    with log.open("w") as output:
        process = subprocess.Popen(command, env=variables, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 600
        while True:
            try:
                get(health)
                break
            except OSError:
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{name} did not start:\n{log.read_text()[-3000:]}")
                time.sleep(0.5)
        yield
    finally:
        process.kill()
        process.wait()


def llama_total() -> Tokens:
    metrics = dict(re.findall(r"^llamacpp:(\w+) (\S+)", get(f"{LLAMA}/metrics"), re.MULTILINE))
    return Tokens(int(metrics["prompt_tokens_total"]), int(metrics["tokens_predicted_total"]))


def litellm_total() -> Tokens:
    lines = [json.loads(line) for line in Path("ledger.jsonl").read_text().splitlines()]
    return Tokens(sum(line[0] for line in lines), sum(line[1] for line in lines))


def request(api: str, stream: bool, number: int) -> tuple[str, dict[str, object]]:
    """A route and a body. Each has its own lengths, so that no count is right by chance."""
    text = f"Count from {number} to 100." + " Go on." * number
    most = 4 + number
    common: dict[str, object] = {"model": "small", "stream": stream, "temperature": 0}
    if api == "responses":
        return "/responses", {**common, "input": text, "max_output_tokens": most}
    if api == "gemini":
        action = "streamGenerateContent?alt=sse" if stream else "generateContent"
        contents = [{"role": "user", "parts": [{"text": text}]}]
        settings = {"maxOutputTokens": most, "temperature": 0}
        route = f"/v1beta/models/small:{action}"
        return route, {"contents": contents, "generationConfig": settings}
    route = "/chat/completions" if api == "chat" else "/v1/messages"
    return route, {**common, "messages": [{"role": "user", "content": text}], "max_tokens": most}


def compare(coldroom: str, server: Server, api: str, stream: bool, number: int) -> bool:
    route, body = request(api, stream, number)
    settings = {
        "harness": "command",
        "command": ["sh", "-c", AGENT, route],
        "api": api,
        "base_url": server.url + ("" if api == "gemini" else "/v1"),
        "api_key_env": "SERVER_KEY",
        "retries": 0,
    }
    lines = [f"{name} = {json.dumps(value)}\n" for name, value in settings.items()]
    Path("project/coldroom.toml").write_text("".join(["[agent]\n", *lines]))
    before = server.total()
    done = subprocess.run(
        [coldroom, "agent", "-c", "project/coldroom.toml", "--prompt", json.dumps(body)],
        env={**os.environ, "SERVER_KEY": KEY, "COLDROOM_STORE": os.path.abspath("store")},
        capture_output=True,
        text=True,
        check=False,
    )
    row = f"| {server.name} | {api} | {'yes' if stream else 'no'} |"
    counted = re.search(r"(\d+) tokens in \((\d+) cached\), (\d+) out", done.stderr)
    if done.returncode != 0 or not counted:
        print(f"{row} failed: {done.stderr}")
        return False
    read, cached, written = map(int, counted.groups())
    ours = Tokens(read - cached if server.omits_cached else read, written)

    # LiteLLM logs a request after it has answered.
    deadline = time.monotonic() + 20
    while server.total() == before and time.monotonic() < deadline:
        time.sleep(0.2)
    after = server.total()
    theirs = Tokens(after.input - before.input, after.output - before.output)
    is_equal = ours == theirs and min(ours) > 0
    print(
        f"{row} {read} ({cached} cached), {written} | {theirs.input}, {theirs.output} |",
        *([] if is_equal else ["DIFFERENT", done.stdout[-1500:]]),
        flush=True,
    )
    return is_equal


def main(coldroom: str, tools: str, model: str) -> bool:
    Path("project").mkdir()
    Path("ledger.jsonl").touch()
    shutil.copy(Path(__file__).with_name("ledger.py"), ".")
    backend = {"model": "hosted_vllm/small", "api_base": f"{LLAMA}/v1", "api_key": KEY}
    config = {
        "model_list": [{"model_name": "small", "litellm_params": backend}],
        "litellm_settings": {"callbacks": "ledger.ledger"},
        "general_settings": {"master_key": KEY},
    }
    Path("litellm.yaml").write_text(json.dumps(config))
    llama = [f"{tools}/llama/bin/llama-server", "--model", model, "--port", "8701", "--metrics"]
    llama += ["--api-key", KEY, "--ctx-size", "1024", "--parallel", "1", "--threads", "1"]
    litellm = [f"{tools}/venv/bin/litellm", "--config", "litellm.yaml", "--port", "8702"]
    loopback = ["--host", "127.0.0.1"]
    apis = ["chat", "responses", "messages"]
    servers = [
        Server("llama.cpp", LLAMA, apis, llama_total, omits_cached=True),
        Server("LiteLLM", LITELLM, [*apis, "gemini"], litellm_total, omits_cached=False),
    ]
    results: list[bool] = []
    with (
        serving("llama.cpp", llama + loopback, f"{LLAMA}/health"),
        serving("LiteLLM", litellm + loopback, f"{LITELLM}/health/liveliness"),
    ):
        print("| Server | `api` | Streamed | The gateway: in, out | The server: in, out |")
        print("|---|---|---|---|---|")
        for server in servers:
            for api in server.apis:
                for stream in (False, True):
                    results.append(compare(coldroom, server, api, stream, len(results) + 1))
    return all(results)


if __name__ == "__main__":
    arguments = [os.path.abspath(argument) for argument in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        sys.exit(0 if main(*arguments) else "the counts are not all equal")
