"""The public names of `seamline`."""

from typing import TYPE_CHECKING

from seamline._agent.agent import Agent
from seamline._agent.stream import Stream
from seamline._agent.tools import Tool, tool
from seamline._config.files import decode_text, home, read_text
from seamline._engine.children import Child
from seamline._engine.run import Run
from seamline._seams.discovery import import_object
from seamline._seams.markers import HookInfo, SeamInfo, hookimpl, hooks_of, hookspec, seams_of
from seamline._seams.plugin import Plugin, roles_of
from seamline._seams.specs import CallNext, KernelSeams
from seamline._seams.tasks import gather
from seamline._seams.wiring import Wiring
from seamline._values.errors import (
    BrokenPlugin,
    ConfigError,
    JournalError,
    ModelError,
    NoOutput,
    Paused,
    PluginError,
    PolicyChanged,
    SeamlineError,
    SessionBusy,
    Stopped,
    ToolError,
    UnknownOutcome,
    WrongUser,
    suggest,
)
from seamline._values.messages import Call, Citation, File, HostedUse, Image, Message, Reasoning, Text, ToolResult
from seamline._values.models import (
    Deltas,
    Embedder,
    Embeddings,
    ModelInfo,
    Provider,
    Request,
    Response,
    Settings,
    ToolCall,
    ToolSpec,
)
from seamline._values.result import RunFailed, RunResult
from seamline._values.session_change import SessionChange
from seamline._values.transcript import Transcript
from seamline._values.usage import Usage
from seamline._values.verdicts import Answer, Ask, Continue, Deny, Finish, Question, SessionPaused, Stop, Turn

if TYPE_CHECKING:  # `seamline` loads these when they are asked for, since only agent files need them
    from seamline._config.agent_file import agent_folder
    from seamline._config.documents import agent_file_schema

__all__ = [
    "Agent", "Answer", "Ask", "BrokenPlugin", "Call", "CallNext", "Child", "Citation", "ConfigError", "Continue",
    "Deltas", "Deny", "Embedder", "Embeddings", "File", "Finish", "HookInfo", "HostedUse", "Image", "JournalError",
    "KernelSeams", "Message", "ModelError", "ModelInfo", "NoOutput", "Paused", "Plugin", "PluginError", "PolicyChanged",
    "Provider", "Question", "Reasoning", "Request", "Response", "Run", "RunFailed", "RunResult", "SeamInfo",
    "SeamlineError", "SessionBusy", "SessionChange", "SessionPaused", "Settings", "Stop", "Stopped", "Stream", "Text",
    "Tool", "ToolCall", "ToolError", "ToolResult", "ToolSpec", "Transcript", "Turn", "UnknownOutcome", "Usage",
    "Wiring", "WrongUser", "agent_file_schema", "agent_folder", "decode_text", "gather", "home", "hookimpl", "hooks_of",
    "hookspec", "import_object", "read_text", "roles_of", "seams_of", "suggest", "tool",
]  # fmt: skip
