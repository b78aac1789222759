"""A service's key and headers, each of which is fixed or is a function of the run."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import anyio
from pydantic import SecretStr

from seamline import ConfigError, ModelError, Run
from seamline_http._calling import calling_run
from seamline_http._outgoing import FRAMING_HEADERS, fits_header, is_header

if TYPE_CHECKING:
    _Given: TypeAlias = str | SecretStr | None
    Key: TypeAlias = (
        str | SecretStr | Callable[[Run], _Given | Awaitable[_Given]] | Callable[[], _Given | Awaitable[_Given]]
    )
    """A key, or a function that is asked for one before each request: sync or async, of the run or of nothing."""
    _Table: TypeAlias = Mapping[str, str | SecretStr]
    Headers: TypeAlias = Mapping[str, Key] | Callable[[Run], _Table | Awaitable[_Table]]
    """Headers, whose values may be functions as a key may. Or one function of the run that gives them all."""
else:  # what pydantic sees: text becomes a SecretStr, so that no option holds a bare key
    Key = SecretStr | Callable[..., Any]
    Headers = dict[str, Key] | Callable[..., Any]


def takes_run(option: object) -> bool:
    """Whether an option is a function of the run: one that needs an argument, or has one named `run`."""
    if not callable(option):
        return False
    try:
        parameters = inspect.signature(option).parameters.values()
    except ValueError:  # some built-in functions have no signature
        return False
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return bool(positional) and (positional[0].default is inspect.Parameter.empty or positional[0].name == "run")


@dataclass(slots=True)
class Credentials:
    """The headers of one request by their lower-case names, the key's among them, and the texts to mask in errors."""

    headers: dict[str, str] = field(default_factory=dict, repr=False)
    secrets: list[str] = field(default_factory=list, repr=False)

    def add(self, name: str, given: object, *, is_secret: bool) -> None:
        value = _revealed(given)
        if not isinstance(name, str) or not isinstance(value, str) or not is_header(name, value):
            raise ConfigError(f"The header {name!r} cannot be sent. Use printable ASCII text as its name and value.")
        self.headers[name.lower()] = value
        if is_secret:
            self.secrets += [value, value.rpartition(" ")[2]]


class CredentialSource:
    """Gives each request its credentials. Nothing that a function gave is kept for another request."""

    def __init__(self, key: Key | None, key_header: str, layers: list[Headers], where: str, key_source: str) -> None:
        self.key_header = key_header.lower()
        self._where = where
        self._key_source = key_source
        self._fixed = Credentials()
        self._functions: list[tuple[str | None, _Function]] = []  # by header; None is a function that gives them all
        for layer in layers:
            if callable(layer):
                self._functions.append((None, _Function(layer, f"the headers for {where}", "the option headers")))
                continue
            for name, given in layer.items():
                if callable(given):
                    function = _Function(given, f"the header {name!r} for {where}", "the option headers")
                    self._functions.append((name, function))
                else:
                    self._fixed.add(name, given, is_secret=isinstance(given, SecretStr))
        self._key_function: _Function | None = None
        if callable(key):
            self._key_function = _Function(key, f"the key for {where}", key_source)
        elif key is not None:
            self._add_key(self._fixed, key)

    async def get(self) -> Credentials:
        if not self._functions and self._key_function is None:
            return self._fixed
        credentials = Credentials(dict(self._fixed.headers), list(self._fixed.secrets))
        for name, function in self._functions:
            given = await function.ask()
            table = given if name is None else {name: given}
            if not isinstance(table, Mapping):
                raise function.failure(f"gave a {type(table).__name__}, where a dict is needed")
            for header, value in table.items():
                if _revealed(value) in (None, ""):
                    raise function.failure(f"gave nothing for {header!r}")
                if str(header).lower() in FRAMING_HEADERS:
                    raise ConfigError(f"The header {header!r} is the connection's own. Leave it out.")
                credentials.add(header, value, is_secret=True)
        if self._key_function is not None:
            self._add_key(credentials, await self._key_function.ask())
        return credentials

    def _add_key(self, credentials: Credentials, given: object) -> None:
        key = _revealed(given)
        if not isinstance(key, str) or not fits_header(key):
            raise ConfigError(f"The key is not one line of printable ASCII. Check {self._key_source}.")
        if key:
            value = f"Bearer {key}" if self.key_header == "authorization" else key
            credentials.headers.setdefault(self.key_header, value)  # a header of that name takes the key's place
            credentials.secrets.append(key)


class _Function:
    """A user's function that gives a credential. `what` it gives and its `source` are for errors."""

    def __init__(self, function: Callable[..., Any], what: str, source: str) -> None:
        self._function = function
        self._what = what
        self._source = source
        self._takes_run = takes_run(function)

    async def ask(self) -> Any:
        run = calling_run() if self._takes_run else None
        if self._takes_run and run is None:
            raise self.failure("needs a run, and this request belongs to none", "Make it in a tool or under Agent.act.")
        try:
            given = await (run.evaluate(self._function) if run else self._call_without_run())
        except Exception as error:  # its text may hold a credential, so the message names only its type
            raise self.failure(f"raised {type(error).__name__}") from error
        if _revealed(given) in (None, ""):
            raise self.failure("gave nothing")
        return given

    async def _call_without_run(self) -> Any:
        if inspect.iscoroutinefunction(self._function):
            return await self._function()
        # Refreshing a token blocks. The list is for Trio, which refuses a coroutine from a thread.
        [given] = await anyio.to_thread.run_sync(lambda: [self._function()], abandon_on_cancel=True)
        return await given if inspect.isawaitable(given) else given

    def failure(self, problem: str, remedy: str = "") -> ModelError:
        remedy = remedy or f"Check {self._source}."
        message = f"The function that gives {self._what} {problem}, so nothing was sent. {remedy}"
        return ModelError(message, "authentication")


def _revealed(value: object) -> object:
    if isinstance(value, SecretStr):
        value = value.get_secret_value()
    return value.strip() if isinstance(value, str) else value
