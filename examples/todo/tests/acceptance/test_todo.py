"""The core of SPEC.md, tried from outside. The Tester covers the rest."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = Path(__file__).parents[2] / "todo.py"


class Todo(unittest.TestCase):
    def setUp(self):
        self.file = Path(self.enterContext(tempfile.TemporaryDirectory())) / "list.json"

    def todo(self, *args, status=0):
        env = {**os.environ, "TODO_FILE": str(self.file)}
        command = [sys.executable, PROGRAM, *args]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertNotIn("Traceback", done.stderr)
        return done.stdout

    def test_finished_items_are_listed_only_on_request(self):
        self.assertEqual(self.todo("add", "buy", "café"), "1\n")
        self.todo("add", "sleep")
        self.todo("done", "1")
        self.assertEqual(self.todo("list"), "2 [ ] sleep\n")
        self.assertEqual(self.todo("list", "--all"), "1 [x] buy café\n2 [ ] sleep\n")

    def test_a_number_is_never_used_twice(self):
        self.todo("add", "first")
        self.todo("remove", "1")
        self.assertEqual(self.todo("add", "second"), "2\n")

    def test_errors_change_nothing(self):
        self.todo("done", "7", status=1)
        self.todo("add", " ", status=1)
        self.assertEqual(self.todo("list"), "")
        self.file.write_text("my diary")
        self.todo("add", "more", status=1)
        self.assertEqual(self.file.read_text(), "my diary")


if __name__ == "__main__":
    unittest.main()
