"""Why Coldroom refused or failed."""

from collections.abc import Mapping
from typing import Any, Literal, Self

ErrorKind = Literal["invalid", "refused", "unsupported", "not_found", "corrupt", "failed"]
Argument = Literal["user", "path"]


class ColdroomError(RuntimeError):
    """Coldroom refused or failed. A command that fails inside a sandbox is not an error."""

    kind: ErrorKind = "failed"
    #: The way out, where Coldroom knows one.
    help: str | None = None
    #: The argument of the call that is at fault, where the kind cannot tell that.
    argument: Argument | None = None
    #: That of the system call that failed, if one did.
    errno: int | None = None

    @classmethod
    def _from_document(cls, text: str, document: Mapping[str, Any]) -> Self:
        """`document` is what the program writes to $COLDROOM_ERROR_FILE."""
        error = cls(text)
        error.kind = document["kind"]
        error.help = document.get("help")
        error.argument = document.get("argument")
        cause = document.get("cause")
        while cause is not None and error.errno is None:
            error.errno = cause["errno"]
            cause = cause["cause"]
        return error
