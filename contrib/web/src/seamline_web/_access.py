"""What the app lets its callers do, beyond seeing their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from pydantic import ValidationError

from seamline import Answer, ConfigError, Question, Settings
from seamline_web._guard import Caller
from seamline_web._refusals import Refusal

Approvers = Literal["anyone", "staff"]
DepsFor = Callable[[str, str], Any]


class Access:
    """The arguments are those of `WebApp`."""

    def __init__(
        self,
        approvers: Approvers,
        allowed_models: Iterable[str],
        allowed_settings: Mapping[str, Iterable[Any]],
        deps_for: DepsFor | None,
    ) -> None:
        if approvers not in ("anyone", "staff"):
            raise ConfigError(f'approvers= is "anyone" or "staff", not {approvers!r:.80}.')
        if isinstance(allowed_models, str):
            raise ConfigError("allowed_models= takes a list, not one text.")
        self.approvers = approvers
        self.models = list(allowed_models)
        self.settings = {name: _checked_values(name, values) for name, values in allowed_settings.items()}
        self.deps_for = deps_for

    def may_approve(self, caller: Caller) -> bool:
        return caller.staff or self.approvers == "anyone"

    def require_approver(self, caller: Caller, what: str) -> None:
        if not self.may_approve(caller):
            raise Refusal(403, f"Only staff may {what}. Ask one of them.", code="staff_only")

    def check_answer(self, caller: Caller, question: Question, answer: Answer) -> None:
        """Anyone may refuse, since that only withdraws what their own run asked for."""
        if answer and question.kind == "approval":
            self.require_approver(caller, "approve")

    def check_model(self, model: str | None) -> None:
        if model is not None and model not in self.models:
            remedy = f"Choose one of: {', '.join(self.models)}." if self.models else "It has no allowed_models."
            raise Refusal(403, f"This app does not let a request choose the model {model!r:.80}. {remedy}")

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        for name, value in settings.items():
            values = self.settings.get(name, [])
            if value not in values:
                remedy = f"Choose one of: {values}." if values else "It is not in allowed_settings."
                raise Refusal(403, f"This app does not let a request set {name!r:.80} to {value!r:.80}. {remedy}")


def require_staff(caller: Caller, what: str) -> None:
    if not caller.staff:
        raise Refusal(403, f"Only staff may {what}.", code="staff_only")


def _checked_values(name: str, values: Iterable[Any]) -> list[Any]:
    """As JSON, which is how requests give them."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ConfigError(f"allowed_settings[{name!r}] must be a list of the values that a request may choose.")
    try:
        return [Settings(**{name: value}).model_dump(mode="json")[name] for value in values]
    except ValidationError as error:
        raise ConfigError(f"allowed_settings[{name!r}]: {error.errors()[0]['msg']}.") from None
