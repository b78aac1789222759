"""The editor's menus of modes and models."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from acp import schema

from seamline import Agent, ConfigError, SeamlineError
from seamline_frontend import Handle, Modes, list_models

MODEL = "model"
LISTING_SECONDS = 3  # a new session waits for this


class Menus:
    """Each plugin with modes has a menu. The protocol's older `modes` has room only for the first."""

    def __init__(self) -> None:
        self._modes: Mapping[str, Modes] = {}
        self._model: str | None = None
        self._models: list[str] = []  # they stay after a change of provider, so that the user can go back
        self._listed: set[str] = set()

    async def read(self, agent: Agent[Any], modes: Mapping[str, Modes]) -> None:
        self._modes = modes
        self._model = agent.model
        if not agent.model:
            return
        prefix = agent.model.partition(":")[0]
        if prefix not in self._listed:
            self._listed.add(prefix)
            with suppress(SeamlineError):  # /model tells why, and takes any name
                self._models += await list_models(agent, LISTING_SECONDS)
        self._models = list(dict.fromkeys([*self._models, agent.model]))

    @property
    def mode_state(self) -> schema.SessionModeState | None:
        for modes in self._modes.values():
            available = [
                schema.SessionMode(id=name, name=name, description=text) for name, text in modes.choices.items()
            ]
            return schema.SessionModeState(current_mode_id=modes.current, available_modes=available)
        return None

    @property
    def options(self) -> list[Any]:
        menus = []
        for plugin, modes in self._modes.items():
            title = "Mode" if len(self._modes) == 1 else f"Mode of {plugin}"
            menus.append(_menu(f"{plugin}.{modes.option}", title, "mode", modes.current, modes.choices))
        if self._model:
            menus.append(_menu(MODEL, "Model", "model", self._model, dict.fromkeys(self._models)))
        return menus

    async def choose(self, chat: Handle, menu_id: str | None, value: object) -> None:
        """Without an id, it is the first menu of modes."""
        menus = {f"{plugin}.{modes.option}": modes for plugin, modes in self._modes.items()}
        menu_id = menu_id or next(iter(menus), "mode")
        if menu_id == MODEL and isinstance(value, str) and value:
            await chat.reconfigure(model=value)
        elif menu_id not in menus:
            raise ConfigError(f"This agent's {menu_id!r:.80} cannot be set to {value!r:.80}.")
        elif value not in menus[menu_id].choices:
            raise ConfigError(f"There is no mode {value!r:.80}. The modes are {', '.join(menus[menu_id].choices)}.")
        else:
            await chat.reconfigure(options={menu_id: value})


def _menu(menu_id: str, title: str, category: str, current: str, choices: Mapping[str, str | None]) -> Any:
    options = [
        schema.SessionConfigSelectOption(value=name, name=name, description=text) for name, text in choices.items()
    ]
    return schema.SessionConfigOptionSelect(
        id=menu_id, name=title, category=category, current_value=current, options=options
    )
