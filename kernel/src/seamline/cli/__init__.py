"""The `kernel` command, and what a plugin's command builds on. Nothing heavy loads before a command runs."""

from seamline._seams.discovery import installed
from seamline._seams.discovery import load as load_installed
from seamline.cli._main import main
from seamline.cli._options import AgentOptions, agent_options, user_name
from seamline.cli._output import print_json, printable, question_text, report, result_json, say, write
from seamline.cli._trust import is_trusted, on_terminal, set_trust

__all__ = [
    "AgentOptions",
    "agent_options",
    "installed",
    "is_trusted",
    "load_installed",
    "main",
    "on_terminal",
    "print_json",
    "printable",
    "question_text",
    "report",
    "result_json",
    "say",
    "set_trust",
    "user_name",
    "write",
]
