"""An environment for mini-swe-agent: `environment_class: coldroom.minisweagent.Environment`."""

import platform
from typing import Any

from minisweagent.exceptions import Submitted
from pydantic import BaseModel

from ._options import Options
from ._sandbox import Sandbox

FINISHED = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


class Config(BaseModel):
    #: The workspace on the host. With an image, a folder in that image.
    cwd: str = ""
    env: dict[str, str] = {}
    timeout: int = 30
    image: str | None = None
    policy: str | None = None


class Environment:
    """One Developer's sandbox for the whole episode."""

    def __init__(self, **settings: Any) -> None:
        self.config = config = Config(**settings)
        options = Options(env=config.env)
        if config.policy:
            options["policy"] = config.policy
        if config.image:
            options["image"] = config.image
            options["writable_root"] = True
        self._folder = config.cwd if config.image else ""
        self.sandbox = Sandbox(None if config.image else config.cwd or ".", **options).start()

    def execute(
        self, action: dict[str, Any], cwd: str = "", *, timeout: int | None = None
    ) -> dict[str, Any]:
        seconds = timeout or self.config.timeout
        words = ["sh", "-c", 'exec bash -c "$1" 2>&1', "sh", action.get("command", "")]
        result = self.sandbox.exec(words, cwd=cwd or self._folder or None, timeout=seconds)
        output = result.stdout.decode(errors="replace")
        first, _, rest = output.lstrip().partition("\n")
        if result.success and first.strip() == FINISHED:
            extra = {"exit_status": "Submitted", "submission": rest}
            raise Submitted({"role": "exit", "content": rest, "extra": extra})
        problem = f"The command was killed after {seconds} seconds." if result.timed_out else ""
        return {
            "output": output,
            "returncode": -1 if problem else result.returncode,
            "exception_info": problem,
        }

    def get_template_vars(self, **more: Any) -> dict[str, Any]:
        """The host's variables are left out: a template could show them to the model."""
        return {**self.config.model_dump(), **platform.uname()._asdict(), **more}

    def serialize(self) -> dict[str, Any]:
        kind = f"{type(self).__module__}.{type(self).__name__}"
        return {
            "info": {
                "config": {
                    "environment": self.config.model_dump(mode="json"),
                    "environment_type": kind,
                }
            }
        }

    def cleanup(self) -> None:
        if self.sandbox.name:
            self.sandbox.stop()
