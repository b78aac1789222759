"""The public names of `seamline`."""

from seamline._agent import Agent
from seamline._engine.children import Child
from seamline._engine.tasks import gather
from seamline._plugins.discovery import import_object
from seamline._plugins.plugin import Plugin, hookimpl, hookspec
from seamline._plugins.seams import CallNext, KernelSeams
from seamline._run import Run
from seamline._setup.agent_file import agent_folder
from seamline._setup.documents import agent_file_schema
from seamline._setup.files import home
from seamline._stream import Stream
from seamline._tools import Tool, ToolCall, tool
from seamline._values.errors import (
    BrokenPlugin,
    ConfigError,
    JournalError,
    ModelError,
    NoOutput,
    Paused,
    PluginError,
    PolicyChanged,
    RunFailed,
    SeamlineError,
    SessionBusy,
    SessionPaused,
    Stopped,
    ToolError,
    UnknownOutcome,
)
from seamline._values.messages import Call, Image, Message, Reasoning, Text, ToolResult, Transcript
from seamline._values.models import Deltas, ModelInfo, Provider, Request, Response, Settings, ToolSpec, Usage
from seamline._values.result import RunResult
from seamline._values.verdicts import Answer, Ask, Continue, Deny, Finish, Question, Stop, Turn

__all__ = [
    "Agent", "Answer", "Ask", "BrokenPlugin", "Call", "CallNext", "Child", "ConfigError", "Continue", "Deltas", "Deny",
    "Finish", "Image", "JournalError", "KernelSeams", "Message", "ModelError", "ModelInfo", "NoOutput", "Paused",
    "Plugin", "PluginError", "PolicyChanged", "Provider", "Question", "Reasoning", "Request", "Response", "Run",
    "RunFailed", "RunResult", "SeamlineError", "SessionBusy", "SessionPaused", "Settings", "Stop", "Stopped", "Stream",
    "Text", "Tool", "ToolCall", "ToolError", "ToolResult", "ToolSpec", "Transcript", "Turn", "UnknownOutcome", "Usage",
    "agent_file_schema", "agent_folder", "gather", "home", "hookimpl", "hookspec", "import_object", "tool",
]  # fmt: skip
