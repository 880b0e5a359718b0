"""Makes tasks/new as `harbor task init` does, and names the tasks in a folder that Harbor accepts."""

import sys
from pathlib import Path

from harbor.cli.init import _init_task
from harbor.models.task.task import Task

_init_task("made/new", Path("tasks"))
print(*sorted(Task(path).name for path in Path(sys.argv[1]).iterdir() if Task.is_valid_dir(path)))
