"""One short program for each kind of change, for the tests that strike at every system call in turn."""

import random
import shutil

from crash import model, program

from support.paths import FIXTURES

NAMES = (
    "create", "commit", "evict", "checkpoint", "restore", "clear", "drop_checkpoint", "resize", "compact", "prune",
    "prune_episodes", "add_field", "label", "drop_episodes",
)  # fmt: skip
RELEASED = FIXTURES / "format-1-scenario"  # the history below, in that format


class Scenario:
    """A prioritized store that has wrapped over a checkpoint, and the operations to try on it."""

    def __init__(self, name, scratch, released=False):
        self.author = author = program.Author(random.Random(0))
        opening, flush, close = ("open", None), ("flush", None), ("close", None)
        history = [opening, author.extend(40), author.update(), author.checkpoint("first")]
        history += [author.extend(30), flush, author.extend(46), author.update(), close]
        self.operations = {
            "create": [opening, author.extend(5), flush],
            "commit": [opening, author.add_batch(), author.update(), flush, author.add(), close],
            "evict": [opening, author.extend(70), flush, author.extend(70), flush],
            "checkpoint": [opening, author.extend(5), author.update(), author.checkpoint("first")],
            "restore": [opening, author.extend(5), ("restore", "first")],
            "clear": [opening, ("clear", None), author.add(), flush],
            "drop_checkpoint": [opening, ("drop_checkpoint", "first"), close],
            "resize": [opening, ("resize", 10)],
            "add_field": [opening, ("add_field", None), author.add(), flush],
            "label": [opening, ("add_field", None), author.label(), flush, author.label(), author.extend(9), flush],
            "drop_episodes": [opening, ("drop_episodes", 0), author.extend(40), flush],
            "compact": [("compact", None)],
            "prune": [("prune", 10)],
            "prune_episodes": [("prune_episodes", None)],
        }[name]
        self._original = RELEASED if released else scratch / "original"
        self.before = model.after(model.Contents(), history if name != "create" else [])
        if name != "create" and not released:
            runner = program.Runner(self._original, prioritized=True)
            for operation in history:
                runner.run(operation)

    def set_up(self, path):
        shutil.rmtree(path, ignore_errors=True)
        if self._original.exists():
            shutil.copytree(self._original, path)

    def check_that_work_goes_on(self, path, found, inspector):
        operations = [("open", None), self.author.extend(3), ("close", None)]
        runner = program.Runner(path, prioritized=True)
        inspector.note_ids([runner.run(operation) for operation in operations])
        model.expect(inspector.read(path), [model.after(found, operations)])
