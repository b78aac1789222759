import logging

from seamline import Plugin, hookimpl
from seamline.entries import Judged


class LogObjections(Plugin):
    """Log each objection of a gate, once it is stored."""

    @hookimpl(inherit=True)
    def on_commit(self, run, entries):
        for entry in entries:
            if isinstance(entry, Judged):
                for objection in entry.objections:
                    logging.getLogger("objections").warning("%s: %s", run.id, objection.reason)
