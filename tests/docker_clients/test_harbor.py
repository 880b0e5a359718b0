"""Harbor's default environment, by its CLI."""

import json
import os
import subprocess
import sys
from pathlib import Path

REWARD = "#!/bin/sh\nif {}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"
SIDECAR = """
services:
  pages:
    image: base
    command: httpd -f -h /etc
"""
FETCH = """python3 -c 'import urllib.request as r; r.urlretrieve("http://pages/group", "made")'"""


def task(top, solution, settings, environment):
    files = {"instruction.md": "Do it.", "task.toml": settings}
    files["solution/solve.sh"] = f"#!/bin/sh\n{solution}\n"
    files["tests/test.sh"] = REWARD.format("test -s made")
    for name, text in (files | {f"environment/{k}": v for k, v in environment.items()}).items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
        (top / name).chmod(0o755)


def test_the_oracle_scores_one_and_nop_zero(tmp_path):
    tasks = tmp_path / "tasks"
    recipe = {"Dockerfile": "FROM debian\nWORKDIR /app\nRUN echo built > given\n"}
    task(tasks / "built", "cp given made", "", recipe)
    task(tasks / "sidecar", FETCH, "", recipe | {"docker-compose.yaml": SIDECAR})
    job = {"agents": [{"name": "oracle"}, {"name": "nop"}], "datasets": [{"path": str(tasks)}]}
    (tmp_path / "job.json").write_text(json.dumps(job))

    harbor = [Path(sys.executable).with_name("harbor"), "run", "--config", "job.json", "--yes"]
    variables = {**os.environ, "HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    subprocess.run(harbor, cwd=tmp_path, env=variables, check=True)

    outcomes = {}
    for file in tmp_path.glob("jobs/*/*/result.json"):
        trial = json.loads(file.read_text())
        error = trial["exception_info"]
        outcome = error["exception_message"] if error else trial["verifier_result"]["rewards"]
        outcomes[trial["task_name"], trial["agent_info"]["name"]] = outcome
    assert outcomes == {
        (name, agent): {"reward": reward}
        for name in ("built", "sidecar")
        for agent, reward in (("oracle", 1), ("nop", 0))
    }
