"""The `kernel` command, and what a plugin's command builds on. Nothing heavy loads before a command runs."""

from seamline.cli._main import main
from seamline.cli._options import AgentOptions, agent_options, user_name
from seamline.cli._output import print_json, printable, question_text, report, result_json, say, write
from seamline.cli._trust import on_terminal

__all__ = [
    "AgentOptions",
    "agent_options",
    "main",
    "on_terminal",
    "print_json",
    "printable",
    "question_text",
    "report",
    "result_json",
    "say",
    "user_name",
    "write",
]
