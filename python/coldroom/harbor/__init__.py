"""Harbor's environment: `harbor run --env coldroom.harbor:Environment`."""

from ._environment import Environment
from ._settings import Settings

Environment.__module__ = __name__

__all__ = ["Environment", "Settings"]
