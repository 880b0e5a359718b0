"""A callback for LiteLLM's proxy that writes down the tokens which it would bill."""

import importlib
import json
from typing import Any

CustomLogger: Any = importlib.import_module("litellm.integrations.custom_logger").CustomLogger


def write(record: dict[str, Any]) -> None:
    with open("ledger.jsonl", "a") as file:
        print(json.dumps([record["prompt_tokens"], record["completion_tokens"]]), file=file)


class Ledger(CustomLogger):  # type: ignore[misc]
    async def async_log_success_event(self, kwargs: Any, **_: Any) -> None:
        write(kwargs["standard_logging_object"])


ledger = Ledger()
