"""An environment for mini-swe-agent: `environment_class: coldroom.minisweagent.Environment`."""

import json
import platform
import weakref
from typing import Any

from minisweagent.exceptions import Submitted
from pydantic import BaseModel

from ._options import Options
from ._sandbox import Sandbox
from ._sandbox_calls import unless_ended

FINISHED = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
#: The first line of `run.env_startup_command`, for `SweBenchEnvironment`.
INSTANCE = "{{ [instance_id, image_name | default(none), docker_image | default(none)] | tojson }}"
NO_INSTANCE = f"the instance is not known: start `run.env_startup_command` with the line {INSTANCE}"


class Config(BaseModel):
    #: The workspace on the host. With an image, a folder in that image.
    cwd: str = ""
    env: dict[str, str] = {}
    #: Variables of your own to pass on.
    forward_env: list[str] = []
    timeout: int = 30
    #: What runs each command, which is its last argument.
    interpreter: list[str] = ["bash", "-c"]
    allow_hosts: list[str] = []
    image: str | None = None
    policy: str | None = None


class Environment:
    """One Developer's sandbox for the whole episode."""

    def __init__(self, **settings: Any) -> None:
        self.config = Config(**settings)
        self._start()

    def _start(self) -> None:
        config = self.config
        variables = [f"{name}={value}" for name, value in config.env.items()]
        options = Options(env=[*config.forward_env, *variables], allow_hosts=config.allow_hosts)
        if config.policy:
            options["policy"] = config.policy
        if config.image:
            options["image"] = config.image
            options["writable_root"] = True
        self._folder = config.cwd if config.image else ""
        self.sandbox = Sandbox(None if config.image else config.cwd or ".", **options).start()
        # The batch runners never call `cleanup`.
        self._stop = weakref.finalize(self, _stop, self.sandbox)

    def execute(
        self, action: dict[str, Any], cwd: str = "", *, timeout: int | None = None
    ) -> dict[str, Any]:
        seconds = timeout or self.config.timeout
        words = [*self.config.interpreter, action.get("command", "")]
        folder = cwd or self._folder or None
        result = self.sandbox.exec(words, merge_stderr=True, cwd=folder, timeout=seconds)
        output = result.stdout.decode(errors="replace")
        first, _, rest = output.lstrip().partition("\n")
        if result.success and first.strip() == FINISHED:
            extra = {"exit_status": "Submitted", "submission": rest}
            raise Submitted({"role": "exit", "content": rest, "extra": extra})
        problem = f"The command was killed after {seconds} seconds." if result.timed_out else ""
        if not result.report["executed"]:
            output += " ".join(result.report["warnings"])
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
        self._stop()


class SweBenchEnvironment(Environment):
    """For the SWE-bench runners, which tell only their own classes an instance's image.

    They do fill in `run.env_startup_command` from the instance, and make it the first command. So
    that names the instance in its first line, and the machine starts then. Further lines run in it.
    """

    def __init__(self, **settings: Any) -> None:
        self.config = Config(**settings)
        self._has_started = False

    def execute(
        self, action: dict[str, Any], cwd: str = "", *, timeout: int | None = None
    ) -> dict[str, Any]:
        if not self._has_started:
            instance, _, rest = action.get("command", "").partition("\n")
            self.config.image = _image_of(instance)
            self._start()
            self._has_started = True
            action = {**action, "command": rest}
        return super().execute(action, cwd, timeout=timeout)

    def get_template_vars(self, **more: Any) -> dict[str, Any]:
        """The agent asks for these before it first calls the model, whose commands name no image."""
        if not self._has_started:
            raise ValueError(NO_INSTANCE)
        return super().get_template_vars(**more)

    def cleanup(self) -> None:
        if self._has_started:
            super().cleanup()


def _image_of(line: str) -> str:
    # It is slow to import, and only a runner, which has done so, gets here.
    from minisweagent.run.benchmarks.swebench import get_swebench_docker_image_name

    try:
        instance_id, image_name, docker_image = json.loads(line)
    except (ValueError, TypeError):
        raise ValueError(NO_INSTANCE) from None
    instance = {"instance_id": instance_id, "image_name": image_name, "docker_image": docker_image}
    return get_swebench_docker_image_name(instance)


def _stop(sandbox: Sandbox) -> None:
    with unless_ended():
        sandbox.stop()
