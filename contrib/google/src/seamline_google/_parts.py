"""The parts of a reply, each built from the pieces that a stream brings."""

import json
from typing import Any

from seamline import Call, Citation, Deltas, HostedUse, Reasoning, Text
from seamline_google._arguments import StreamedArguments
from seamline_http import Pieces, as_list, as_object

MAX_SHOWN_CHARS = 20_000
Json = dict[str, Any]


def _kept(server: str, **fields: Any) -> Json | None:
    """A part's `opaque`. It names the server, since the Gemini API and Vertex refuse each other's signatures."""
    given = {name: value for name, value in fields.items() if value}
    return {"server": server, **given} if given else None


class Words:
    """A run of text or of thought, with at most one signature."""

    def __init__(self, deltas: Deltas, thought: bool) -> None:
        self.thought = thought
        self.pieces = Pieces(deltas.reasoning if thought else deltas.text)
        self.signature: object = None

    def part(self, server: str) -> Text | Reasoning:
        kind = Reasoning if self.thought else Text
        return kind(self.pieces.finish(), _kept(server, signature=self.signature))


class FunctionCall:
    """It comes whole or, if the request asked for that, in pieces."""

    def __init__(self, deltas: Deltas, index: int, name: str) -> None:
        self._deltas, self._index, self._name = deltas, index, name
        self._arguments: Any = None
        self._streamed = StreamedArguments()
        self._id = self._signature = None
        self.is_open = True
        self._report("")

    def add(self, call: Json, signature: Any) -> None:
        self._id = call.get("id") or self._id
        self._signature = signature or self._signature
        if call.get("args"):
            self._arguments = call["args"]
            self._report(json.dumps(self._arguments, ensure_ascii=False))
        for partial in as_list(call.get("partialArgs")):
            self._report(self._streamed.add(as_object(partial)))
        if not call.get("willContinue"):
            self.is_open = False
            if ending := self._streamed.ending():
                self._report(ending)

    def _report(self, piece: str) -> None:
        self._deltas.arguments(piece, index=self._index, name=self._name)

    def part(self, server: str) -> Call:
        kept = _kept(server, id=self._id, signature=self._signature)
        return Call.parse(self._name, self._arguments or self._streamed.value(), kept)


class Hosted:
    """The use of a tool that the service runs, and its result. Both are kept as they came, to be sent back."""

    def __init__(self, first: Json) -> None:
        self.raw = [first]
        self.tool = "code_execution"
        self.queries: list[str] = []
        use = as_object(first.get("toolCall") or first.get("toolResponse"))
        if use:
            kind = str(use.get("toolType")).lower()
            self.tool = "web_search" if kind.startswith("google_search") else kind
            self.queries = [str(query) for query in as_list(as_object(use.get("args")).get("queries"))]

    def part(self, server: str) -> HostedUse:
        code = as_object(self.raw[0].get("executableCode")).get("code")
        result = as_object(self.raw[-1].get("codeExecutionResult"))
        given = str(code or "\n".join(self.queries))
        output = str(result.get("output") or result.get("outcome") or "")
        return HostedUse(self.tool, given[:MAX_SHOWN_CHARS], output[:MAX_SHOWN_CHARS], _kept(server, parts=self.raw))


class Grounding:
    """What a reply rests on. The service tells that at the end, apart from the text."""

    def __init__(self) -> None:
        self.queries: list[str] = []
        self.sources: list[Citation] = []
        self._supports: list[Json] = []
        self._recited: list[Citation] = []

    def add(self, candidate: Json) -> None:
        found = as_object(candidate.get("groundingMetadata"))
        self.queries += [str(query) for query in as_list(found.get("webSearchQueries")) if query]
        for chunk in map(as_object, as_list(found.get("groundingChunks"))):
            self.sources.append(_citation(chunk.get("web") or chunk.get("retrievedContext") or chunk.get("maps")))
        self._supports += map(as_object, as_list(found.get("groundingSupports")))
        recited = as_object(candidate.get("citationMetadata"))
        self._recited += map(_citation, as_list(recited.get("citationSources") or recited.get("citations")))

    def cite(self, parts: list[Any]) -> None:
        """Give each source to the text that it supports or, where that is unknown, to the last text."""
        places = [index for index, part in enumerate(parts) if isinstance(part, Text) and part.text]
        if not places or not (self.sources or self._recited):
            return
        cited: dict[int, list[Citation]] = {place: [] for place in places}
        for support in self._supports:
            passage = str(as_object(support.get("segment")).get("text"))
            place = next((index for index in places if passage in parts[index].text), places[-1])
            for number in as_list(support.get("groundingChunkIndices")):
                if type(number) is int and 0 <= number < len(self.sources):
                    cited[place].append(self.sources[number])
        cited[places[-1]] += self._recited if self._supports else self.sources + self._recited
        for place, citations in cited.items():
            known = [citation for citation in citations if citation != Citation("")]
            parts[place] = parts[place].replace(citations=tuple(dict.fromkeys(known)))

    def listing(self) -> str:
        lines = [f"{source.title}: {source.url}".removeprefix(": ") for source in self.sources if source.url]
        return "\n".join(lines)[:MAX_SHOWN_CHARS]


def _citation(source: Any) -> Citation:
    url, title, quote = [str(as_object(source).get(name) or "") for name in ("uri", "title", "text")]
    return Citation(url, title, quote)
