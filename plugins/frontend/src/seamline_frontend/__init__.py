"""The seams through which a plugin adds to every front end, and the logic that front ends share."""

from seamline_frontend._content import (
    Action,
    Block,
    Check,
    Checklist,
    Content,
    Diff,
    Field,
    Markdown,
    Row,
    Rows,
    Table,
    blocks,
)
from seamline_frontend._extensions import Command, Extensions, is_command
from seamline_frontend._formats import as_json, as_markdown, how_to_act, problem
from seamline_frontend._handle import Handle
from seamline_frontend._holders import Holder
from seamline_frontend._panels import Panel, rows_of
from seamline_frontend._prompts import Prompts
from seamline_frontend._seams import Frontend, FrontendSeams, Modes, Move, Status
from seamline_frontend._settings import list_models, mode_command, model_command
from seamline_frontend._variant import ChatJournal, Variant, check_model, opened_in_place_of

__all__ = [
    "Action",
    "Block",
    "ChatJournal",
    "Check",
    "Checklist",
    "Command",
    "Content",
    "Diff",
    "Extensions",
    "Field",
    "Frontend",
    "FrontendSeams",
    "Handle",
    "Holder",
    "Markdown",
    "Modes",
    "Move",
    "Panel",
    "Prompts",
    "Row",
    "Rows",
    "Status",
    "Table",
    "Variant",
    "as_json",
    "as_markdown",
    "blocks",
    "check_model",
    "how_to_act",
    "is_command",
    "list_models",
    "mode_command",
    "model_command",
    "opened_in_place_of",
    "problem",
    "rows_of",
]  # fmt: skip
