"""The `kernel` command, and what a plugin's command builds on.

`kernel --help` must be quick, so the modules that this one imports load nothing heavy until a command runs.
"""

from seamline._seams.discovery import how_to_install, installed
from seamline._seams.discovery import load as load_installed
from seamline.cli._answers import typed_answer
from seamline.cli._attachments import attachment, attachment_bytes
from seamline.cli._main import main
from seamline.cli._options import AgentOptions, agent_options, preset_document
from seamline.cli._output import print_json, printable, say, write
from seamline.cli._prompt import read_prompt
from seamline.cli._results import question_text, report, result_json, source_lines
from seamline.cli._sessions import folder_metadata, last_session
from seamline.cli._trust import is_trusted, set_trust
from seamline.cli._user import discard_typed_ahead, on_terminal, user_name

__all__ = [
    "AgentOptions",
    "agent_options",
    "attachment",
    "attachment_bytes",
    "discard_typed_ahead",
    "folder_metadata",
    "how_to_install",
    "installed",
    "is_trusted",
    "last_session",
    "load_installed",
    "main",
    "on_terminal",
    "preset_document",
    "print_json",
    "printable",
    "question_text",
    "read_prompt",
    "report",
    "result_json",
    "say",
    "set_trust",
    "source_lines",
    "typed_answer",
    "user_name",
    "write",
]
