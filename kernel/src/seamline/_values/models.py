"""What passes between the kernel and a provider."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, PositiveInt

from seamline._values.messages import Message
from seamline._values.records import Record, Stored
from seamline._values.transcript import Transcript
from seamline._values.usage import Usage

Effect = Literal["read", "write", "execute", "network"]
Replay = Literal["never", "idempotent", "ask"]


class Settings(BaseModel):
    """Model settings. A provider leaves out those that its model rejects, and adds `extra` to the request as it is."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    max_tokens: PositiveInt | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: tuple[str, ...] = ()
    reasoning: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    tool_choice: str = "auto"
    """"auto", "none", "required" or a tool's name."""
    hosted_tools: tuple[Literal["web_search", "code_execution"], ...] = ()
    """Tools that the provider runs itself. Each goes to the gates before it is offered."""
    max_hosted_uses: PositiveInt | None = None
    """How often one reply may use the hosted tools that are in `ModelInfo.capped_hosted_tools`."""
    extra: dict[str, Any] = {}

    def replace(self, **changes: Any) -> Settings:
        """A validated copy with some settings changed."""
        return Settings(**{**self.__dict__, **changes})


class ToolSpec(Stored):
    """A tool's declaration. The model sees the first three fields. `effects` is None where they are unknown."""

    name: str
    description: str
    schema: dict[str, Any]
    strict: bool = False
    effects: tuple[Effect, ...] | None = None
    replay: Replay = "never"
    needs_approval: bool = False
    version: str = ""
    plugin: str = ""
    external: bool = False


class ToolCall(Record):
    """A call that has passed validation. `arguments` is read-only JSON, with the function's defaults filled in."""

    id: str
    name: str
    arguments: dict[str, Any]
    tool: ToolSpec

    @property
    def defaults(self) -> tuple[str, ...]:
        """The names of the arguments that have their schema's default value, which a front end may leave out."""
        names = []
        for name, value in self.arguments.items():
            parameter = self.tool.schema.get("properties", {}).get(name)
            if isinstance(parameter, dict) and "default" in parameter and parameter["default"] == value:
                names.append(name)
        return tuple(names)


class Request(Record):
    """One call to a model. `purpose` is "turn", or the name of the plugin that makes a side call."""

    model: str
    instructions: str
    messages: Transcript
    tools: tuple[ToolSpec, ...]
    settings: Settings
    output_schema: dict[str, Any] | None = None
    session_id: str = ""
    purpose: str = "turn"

    def __post_init__(self) -> None:
        if type(self.messages) is not Transcript:
            self.__dict__["messages"] = Transcript(self.messages)
        self.__dict__["tools"] = tuple(self.tools)

    @property
    def model_name(self) -> str:
        """The model without its prefix: empty if there is only a prefix."""
        return self.model.partition(":")[2]


class Response(Stored):
    """A whole reply. Its calls run whatever the server's label was, unless `finish` is "length" or "refusal".

    `detail` is the service's own explanation of such a finish.
    """

    message: Message
    usage: Usage = Usage()
    finish: Literal["stop", "length", "refusal"] = "stop"
    detail: str = ""

    @property
    def text(self) -> str:
        return self.message.text


class ModelInfo(Record):
    """What a model can do: True, False, or None for unknown."""

    tools: bool | None = None
    images: bool | None = None
    reasoning: bool | None = None
    output_schema: bool | None = None
    forced_tool_choice: bool | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    max_input_tokens: int | None = None
    """Set only where it is less than the window allows."""
    file_types: tuple[str, ...] = ()
    """The media types of the files that it is known to read."""
    capped_hosted_tools: tuple[str, ...] = ()
    """The hosted tools whose uses its service can hold to `Settings.max_hosted_uses`."""


class Deltas(Protocol):
    """What a provider reports a reply to as it arrives, from the event loop. A method may raise to abort the call."""

    def text(self, piece: str) -> None: ...
    def reasoning(self, piece: str) -> None: ...
    def arguments(self, piece: str, *, index: int = 0, name: str = "") -> None:
        """A piece of the arguments of the reply's call number `index`, from 0, whose tool is `name`.

        Without a name it only shows that the stream is alive.
        """

    def usage(self, usage: Usage) -> None:
        """The call's usage so far, which is counted even if the call then fails."""


class Provider(ABC):
    """The connection to the models of one prefix. In its methods, `name` is a model's name without the prefix."""

    @abstractmethod
    async def complete(self, request: Request, deltas: Deltas) -> Response:
        """Give one whole reply, or raise ModelError. Make one attempt: retrying is a plugin's job."""

    def check(self, name: str) -> None:
        """Raise ConfigError if no call to this model could work, as with a missing key. Use no network."""

    def is_local(self, name: str) -> bool:
        """True only if it is known that a call to this model stays on this machine. Use no network."""
        return False

    def is_official(self, name: str) -> bool | None:
        """Whether calls go to the vendor's own address, where list prices apply. None if unknown. Use no network."""
        return None

    def price_factor(self, name: str) -> float | None:
        """What tokens cost here, as a multiple of the list price: more in some regions. None if unknown."""
        return 1

    async def info(self, name: str) -> ModelInfo:
        """What the model can do, as far as that is known."""
        return ModelInfo()

    async def count_tokens(self, request: Request) -> int | None:
        """The request's input tokens as the service counts them, or None if it offers no count."""
        return None

    async def list_models(self) -> Sequence[str]:
        """The names of the models that it serves, if it can list them."""
        return ()

    async def warm(self, name: str) -> None:
        """Load a local model, so that the first call need not wait."""


class Embeddings(Record):
    """One vector for each text, in order, and what making them used."""

    vectors: list[list[float]]
    usage: Usage = Usage()


class Embedder(ABC):
    """A second base class for a provider that can also make embeddings."""

    @abstractmethod
    async def embed(self, name: str, texts: Sequence[str]) -> Embeddings:
        """Embed the texts with the model of that name, or raise ModelError."""
