"""The `kernel` command, and what a plugin's command builds on. Nothing heavy loads before a command runs."""

from seamline.cli._main import main
from seamline.cli._options import AgentOptions, agent_options
from seamline.cli._output import print_json, printable, question_text, report, result_json, say, write

__all__ = [
    "AgentOptions",
    "agent_options",
    "main",
    "print_json",
    "printable",
    "question_text",
    "report",
    "result_json",
    "say",
    "write",
]
