"""The public names of `seamline`."""

from seamline._agent import Agent
from seamline._agent_file import agent_folder
from seamline._children import Child
from seamline._discovery import import_object
from seamline._documents import agent_file_schema
from seamline._errors import (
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
from seamline._files import home
from seamline._messages import Call, Image, Message, Reasoning, Text, ToolResult, Transcript
from seamline._models import Deltas, ModelInfo, Provider, Request, Response, Settings, ToolSpec, Usage
from seamline._plugin import Plugin, hookimpl, hookspec
from seamline._result import RunResult
from seamline._run import Run
from seamline._seams import CallNext, KernelSeams
from seamline._stream import Stream
from seamline._tasks import gather
from seamline._tools import Tool, ToolCall, tool
from seamline._verdicts import Answer, Ask, Continue, Deny, Finish, Question, Stop, Turn

__all__ = [
    "Agent", "Answer", "Ask", "BrokenPlugin", "Call", "CallNext", "Child", "ConfigError", "Continue", "Deltas", "Deny",
    "Finish", "Image", "JournalError", "KernelSeams", "Message", "ModelError", "ModelInfo", "NoOutput", "Paused",
    "Plugin", "PluginError", "PolicyChanged", "Provider", "Question", "Reasoning", "Request", "Response", "Run",
    "RunFailed", "RunResult", "SeamlineError", "SessionBusy", "SessionPaused", "Settings", "Stop", "Stopped", "Stream",
    "Text", "Tool", "ToolCall", "ToolError", "ToolResult", "ToolSpec", "Transcript", "Turn", "UnknownOutcome", "Usage",
    "agent_file_schema", "agent_folder", "gather", "home", "hookimpl", "hookspec", "import_object", "tool",
]  # fmt: skip
