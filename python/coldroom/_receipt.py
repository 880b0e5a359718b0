"""Checks a signed receipt, and reads what it says."""

import json
import os
import tempfile
from dataclasses import dataclass
from typing import Any, cast

from ._call import Call, Reply, line
from ._errors import ColdroomError
from ._options import Path, flags
from .documents import Report, Verdict


@dataclass(frozen=True)
class Receipt:
    """A receipt whose signature has been checked. It is as genuine for a failure as for a pass."""

    #: The in-toto statement.
    statement: dict[str, Any]

    @property
    def candidate(self) -> str:
        return f"sha256:{self.statement['subject'][0]['digest']['sha256']}"

    @property
    def report(self) -> Report | None:
        """That of a Tester's command. A loop's receipt and a grader's have none."""
        is_of_tester = self.statement["predicateType"] == "urn:coldroom:qa:v1"
        return cast(Report, self.statement["predicate"]["report"]) if is_of_tester else None

    @property
    def verdict(self) -> Verdict | None:
        return self.report["verdict"] if self.report else None


def _receipt(reply: Reply) -> Receipt:
    document = json.loads(reply.stdout)
    if not document["intact"]:
        raise ColdroomError._from_document(document["error"], {"kind": "corrupt"})
    if "statement" not in document:
        raise ColdroomError._from_document("that is a run, not a receipt", {"kind": "invalid"})
    return Receipt(document["statement"])


def verify(receipt: Path, *, key: Path | None = None, store: Path | None = None) -> Receipt:
    """Checks a receipt against `key`, which is PEM text or its file, or else against the store's.

    If it was changed, or another key signed it, the error's kind is `corrupt`.
    """
    if isinstance(key, str) and "-----BEGIN " in key:
        with tempfile.NamedTemporaryFile("w", prefix="coldroom-", suffix=".pem") as file:
            file.write(key)
            file.flush()
            return verify(receipt, key=file.name, store=store)
    # A bare name could be taken for the id of a candidate.
    path = os.path.join(".", receipt)
    words = ["--json", *flags({"key": key, "store": store}), "--", path]
    return Call("verify", words, _receipt, asks=True).run()


def public_key(*, store: Path | None = None) -> str:
    """The key, in PEM, that verifies this store's receipts."""
    return Call("key", flags({"store": store}), line).run() + "\n"
