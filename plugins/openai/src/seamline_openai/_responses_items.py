"""Assembles a response's output items from events, which servers label by id, by index, by both or not at all."""

from typing import Any

from seamline import Call, Deltas, HostedUse, Reasoning, Text
from seamline_http import BadReply, Pieces, ThinkSplitter, as_object
from seamline_openai._citations import read_citations
from seamline_openai._hosted import HOSTED_ITEMS, hosted_use, is_search
from seamline_openai._shapes import as_text, one_or_many

MAX_ITEMS = 2000
_Part = Reasoning | HostedUse | Text | Call


class _Draft:
    """One item. As it is, it keeps an item of a kind that we do not read, such as a file search, for sending back."""

    def __init__(self, deltas: Deltas, index: Any) -> None:
        self.index, self.closed = index, False
        self.item: dict[str, Any] = {}

    def add(self, piece: str) -> None:
        """Take a delta."""

    def update(self, item: dict[str, Any]) -> None:
        self.item.update(_said(item))

    def parts(self) -> list[_Part]:
        return [Reasoning("", {"item": self.item})] if self.closed else []

    def _labels(self, *names: str) -> dict[str, Any] | None:
        return {name: value for name in names if (value := as_text(self.item.get(name)))} or None


class _Message(_Draft):
    def __init__(self, deltas: Deltas, index: Any) -> None:
        super().__init__(deltas, index)
        self._thought, self._text = Pieces(deltas.reasoning), Pieces(deltas.text)
        self._content = ThinkSplitter(self._thought, self._text)
        self._streamed = False
        self.annotations: list[Any] = []

    def add(self, piece: str) -> None:
        self._streamed = True
        self._content.feed(piece)

    def parts(self) -> list[_Part]:
        whole = "".join(_texts(self.item.get("content")))
        if whole and not self._streamed:
            self.add(whole)
        self._content.finish()
        thought, text = self._thought.finish(), self._text.finish()
        if self.closed and len(whole) > len(text) and not self._content.found:  # some deltas never came
            text = whole
        parts: list[_Part] = [Reasoning(thought, {"field": "content"})] if thought else []
        listed = [as_object(part).get("annotations") or [] for part in one_or_many(self.item.get("content"))]
        citations = read_citations([*self.annotations, *(note for notes in listed for note in one_or_many(notes))])
        return [*parts, Text(text, self._labels("id", "phase"), citations)] if text else parts


class _Reasoning(_Draft):
    def __init__(self, deltas: Deltas, index: Any) -> None:
        super().__init__(deltas, index)
        self._thought = Pieces(deltas.reasoning)

    def add(self, piece: str) -> None:
        self._thought.add(piece)

    def parts(self) -> list[_Part]:
        whole = "\n\n".join(_texts(self.item.get("content")) or _texts(self.item.get("summary")))
        if whole and not self._thought.finish():
            self.add(whole)
        # Until the item is closed, its encrypted content may be partial.
        return [Reasoning(self._thought.finish(), {"item": self.item} if self.closed else None)]


class _Hosted(_Draft):
    tied = False  # whether reasoning came before it

    def parts(self) -> list[_Part]:
        return [hosted_use(self.item, {"item": self.item, "tied": self.tied} if self.closed else None)]


class _Call(_Draft):
    position = 0  # among the reply's calls

    def __init__(self, deltas: Deltas, index: Any) -> None:
        super().__init__(deltas, index)
        self._report = deltas.arguments
        self._pieces: list[str] = []
        self._name = ""

    def open(self) -> None:
        """Some servers name a call only at its end. Until then its pieces merely show that the stream is alive."""
        self._name = as_text(self.item.get("name"))
        self._report("", index=self.position, name=self._name)

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        self._report(piece, index=self.position, name=self._name)

    def parts(self) -> list[_Part]:
        whole, streamed = self.item.get("arguments"), "".join(self._pieces)
        arguments = whole if self.closed and whole not in (None, "{}") else streamed or whole
        name = as_text(self.item.get("name"))
        if not (self._name and streamed):
            self._report(as_text(arguments), index=self.position, name=name)
        return [Call.parse(name, arguments, self._labels("id", "call_id", "namespace"))]


_KINDS: dict[str, type[_Draft]] = {
    "message": _Message,
    "reasoning": _Reasoning,
    "function_call": _Call,
    **dict.fromkeys(HOSTED_ITEMS, _Hosted),
}


class Output:
    def __init__(self, deltas: Deltas) -> None:
        self._deltas = deltas
        self._drafts: list[_Draft] = []
        self._by_kind: dict[str, list[_Draft]] = {}
        self._by_label: dict[tuple[str, str | int], _Draft] = {}

    def begin(self, item: dict[str, Any], index: Any) -> _Draft:
        if len(self._drafts) == MAX_ITEMS:
            raise BadReply(f"more than {MAX_ITEMS} output items in one reply")
        kind = item["type"]
        draft = _KINDS.get(kind, _Draft)(self._deltas, index)
        draft.update(item)
        if isinstance(draft, _Call):
            draft.position = len(self._by_kind.get(kind, ()))
            draft.open()
        elif isinstance(draft, _Hosted):
            draft.tied = "reasoning" in self._by_kind
        self._drafts.append(draft)
        self._by_kind.setdefault(kind, []).append(draft)
        for label in (item.get("id"), item.get("call_id"), index):
            if label != "" and isinstance(label, str | int):
                self._by_label[kind, label] = draft
        return draft

    def find(self, kind: str, event: dict[str, Any]) -> _Draft:
        """The item that an event belongs to: by its id, else by its index, else the latest of its kind."""
        label, index = event.get("item_id"), event.get("output_index")
        draft = self._by_label.get((kind, label)) if type(label) is str else None
        if draft is None or draft.index != index:
            indexed = self._by_label.get((kind, index)) if type(index) is int else None
            if draft is None or (indexed and indexed.item.get("id") == label):
                draft = indexed or (self._by_kind[kind][-1] if kind in self._by_kind else None)
            if draft is None or (draft.closed and not indexed and draft.item.get("id") != label):
                draft = self.begin({"type": kind, "id": label}, index)
        return draft

    def close(self, item: dict[str, Any], index: Any) -> None:
        """Give a finished item to the open one that it matches best, and of equals to the oldest."""
        ids = {name: item[name] for name in ("id", "call_id") if item.get(name)}

        def likeness(draft: _Draft) -> tuple[int, bool]:
            return sum(draft.item.get(name) == value for name, value in ids.items()), draft.index == index

        drafts = self._by_kind.get(item["type"], [])
        draft = max((draft for draft in drafts if not draft.closed), key=likeness, default=None)
        if ids and (draft is None or likeness(draft)[0] < len(ids)):
            said = _said(item).items()
            if any(old.closed and old.item.items() >= said for old in drafts):  # the same item, sent again
                return
        draft = draft or self.begin(item, index)
        draft.update(item)
        draft.closed = True

    def confirm(self, item: dict[str, Any], position: int) -> None:
        """Take an item of the final listing, which is all that some servers send. `position` counts within its kind."""
        drafts = self._by_kind.get(item["type"], [])
        draft = self._by_label.get((item["type"], as_text(item.get("id"))))
        if draft is None or (position < len(drafts) and drafts[position].item.get("id") == item.get("id")):
            draft = drafts[position] if position < len(drafts) else self.begin(item, None)
        draft.update({**item, **draft.item} if draft.closed else item)
        draft.closed = True

    def annotate(self, annotation: Any) -> None:
        """Take a source for the message that is being written."""
        for draft in self._by_kind.get("message", [])[-1:]:
            if isinstance(draft, _Message):
                draft.annotations.append(annotation)

    @property
    def web_searches(self) -> int:
        return sum(is_search(draft.item) for draft in self._by_kind.get("web_search_call", ()))

    @property
    def code_executions(self) -> int:
        return len(self._by_kind.get("code_interpreter_call", ()))

    @property
    def cut(self) -> bool:
        return any(
            type(draft) in (_Message, _Call) and draft.item.get("status") == "incomplete" for draft in self._drafts
        )

    @property
    def refused(self) -> bool:
        contents = (one_or_many(draft.item.get("content")) for draft in self._by_kind.get("message", ()))
        return any(as_object(part).get("refusal") for content in contents for part in content)

    def parts(self) -> tuple[_Part, ...]:
        return tuple([part for draft in self._drafts for part in draft.parts()])


def _said(item: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in item.items() if value not in (None, "")}


def _texts(content: Any) -> list[str]:
    found = (
        part.get("text") or part.get("refusal") if isinstance(part, dict) else part for part in one_or_many(content)
    )
    return [text for text in found if text and isinstance(text, str)]
