"""The contract of a provider, as tests that any wire format can run.

    pytest.register_assert_rewrite("seamline.testing.provider")  # in conftest.py, for failures that show values

    @pytest.mark.anyio
    class TestMyProvider(ProviderContract):
        def encode(self, reply): ...  # a `Reply`, as the body that your server would stream
        def encode_error(self, status, message): ...  # the body of an error
        def decode(self, body): ...  # a request's JSON, as a `Sent`
        def serve(self, responses, key): ...  # a context manager: starts your fake server, and gives a `Rig`
        def replay(self, bodies): ...  # optional: an agent that reads exactly these chunks, with no network

Nothing here imports pytest or opens a socket. Make the fake server strict, so that it refuses what the real service
refuses. The habits of one format, such as how it labels the pieces of a call, are for the provider's own tests.

For a provider that is built on a vendor's SDK, set `own_parser = False`. Switch off the SDK's retries, and raise
`ModelError` `from None`: the SDK's own error may quote the key.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import anyio

from seamline import (
    Agent,
    Citation,
    File,
    HostedUse,
    Image,
    Message,
    ModelError,
    Plugin,
    Reasoning,
    Request,
    RunFailed,
    RunResult,
    Text,
    Transcript,
    Usage,
)
from seamline.events import ArgumentsDelta, ReasoningDelta, TextDelta

__all__ = ["ProviderContract", "Raw", "Reply", "Rig", "Sent"]

_PATIENCE = 20  # seconds, for what should happen at once
_KEY = "key-0123456789-of-the-contract"
# Text that careless readers break: characters of several bytes, Unicode's line ends, and a stream's own syntax.
_AWKWARD = 'caf\xe9 \u2028\u2029\x85 \U0001f600 \r\n\ndata: "\\'
_PNG = Image.from_bytes(b"\x89PNG\r\n\x1a\n")
_GIF = Image.from_bytes(b"GIF89a")
_SCHEMA = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}


@dataclass(frozen=True)
class Reply:
    """What a model says, in this order: reasoning, text, calls. Each piece is one delta, and non-ASCII text is raw.

    A call is a name and its arguments as JSON text, which may be empty. Number the calls from zero in every reply.
    With `finish="stop"` use the format's ordinary label, even after calls. `usage.input_tokens` includes the cache.
    A `fault` replaces the ending: "cut" with nothing, and "overloaded" with the format's error, saying "Overloaded".
    """

    text: Sequence[str] = ()
    reasoning: Sequence[str] = ()
    calls: Sequence[tuple[str, str]] = ()
    finish: Literal["stop", "length", "refusal"] = "stop"
    usage: Usage = field(default_factory=lambda: Usage(10, 5))
    fault: Literal["cut", "overloaded"] | None = None


@dataclass(frozen=True)
class Raw:
    """One HTTP response. After its chunks the server ends the body ("keep"), hangs up ("cut") or waits ("hang")."""

    chunks: Sequence[bytes]
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    end: Literal["keep", "cut", "hang"] = "keep"


@dataclass
class Sent:
    """What a request holds, in order.

    `texts` are those of the user and the model, one for each message that has any. `images` are base64, wherever they
    stand. `tools` are names, and `tool_choice` is as in `Settings`.
    """

    instructions: str = ""
    texts: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    tool_choice: str = "auto"
    max_tokens: int | None = None
    output_schema: dict[str, Any] | None = None


@dataclass(frozen=True)
class Rig:
    """An agent that calls the fake server, and that server's growing list of requests.

    List no plugin that retries. If the provider requires `retry`, the tests of failures put it aside themselves.
    `bodies` holds the JSON of each request for a reply. The model must be one that may reason, see and call tools.
    """

    agent: Agent[Any]
    bodies: Sequence[Any]


@dataclass
class _Heard:
    """The `Deltas` of a provider that is called directly."""

    answer: str = ""
    thought: str = ""

    def text(self, piece: str) -> None:
        self.answer += piece

    def reasoning(self, piece: str) -> None:
        self.thought += piece

    def arguments(self, piece: str, *, index: int = 0, name: str = "") -> None: ...
    def usage(self, usage: Usage) -> None: ...


class _NoRetry(Plugin):
    """Stands in for `retry`, so that a provider which requires that plugin is still seen to make one attempt."""

    provides = ("retry",)


def echo(text: str = "nothing") -> str:
    """Say it back."""
    return text


def broken() -> str:
    """Always fail."""
    raise RuntimeError("out of order")


def photo() -> list[str | Image]:
    """Take a photo."""
    return ["A photo.", _GIF]


def _echo(text: str) -> tuple[str, str]:
    """A call of `echo`, for `Reply.calls`."""
    return "echo", json.dumps({"text": text}, ensure_ascii=False)


async def _failure(agent: Agent[Any]) -> tuple[ModelError, RunResult[Any]]:
    """Run an agent that must fail with a ModelError, and keep nothing of the reply."""
    try:
        with anyio.fail_after(_PATIENCE):
            result = await agent.with_plugins(_NoRetry()).run("Go.")
    except RunFailed as failed:
        error = failed.result.exception
        assert isinstance(error, ModelError), f"the run failed with {error!r}, which is not a ModelError"
        assert not any(message.role == "assistant" for message in failed.result.messages)
        return error, failed.result
    raise AssertionError(f"the run should have failed, but it is {result.status}")


class ProviderContract(ABC):
    """The tests that every provider must pass. Subclass it, and write its four abstract methods.

    The flags say what the format lacks; the tests then check what should happen instead. Those that are False by
    default turn on the tests of what a provider may leave out.
    """

    tool_choice: ClassVar[bool] = True
    """False if a call cannot be forced. Asking for one must then fail as "unsupported", before the request."""
    cache_usage: ClassVar[bool] = True
    """False if cached tokens are not reported."""
    refusals: ClassVar[bool] = True
    """False if a reply cannot be marked as refused."""
    cut_arguments: ClassVar[bool] = True
    """False if arguments travel as an object, and so cannot be invalid JSON."""
    output_schema: ClassVar[bool] = True
    """False if a schema travels only in the instructions."""
    own_parser: ClassVar[bool] = True
    """False if a vendor's SDK reads the stream. SDKs put no limit on a line, so none is asked for."""
    named_arguments: ClassVar[bool] = False
    """True if each piece of a call's arguments is reported with the call's `index` and `name`."""
    files: ClassVar[bool] = False
    """True if files are handled. Those of `ModelInfo.file_types` must then be sent, and a text file's words always."""
    hosted_tools: ClassVar[bool] = False
    """True if hosted tools are sent or refused, and another model's use of one may be in the conversation."""
    overflow_message: ClassVar[str] = "This model's maximum context length is 4096 tokens."
    """How the server says, with status 400, that the prompt is too long."""

    @abstractmethod
    def encode(self, reply: Reply) -> bytes:
        """The whole body of a streamed reply."""

    @abstractmethod
    def encode_error(self, status: int, message: str) -> bytes:
        """The body of a response with a failing status."""

    @abstractmethod
    def decode(self, body: Any) -> Sent:
        """What an item of `Rig.bodies` holds."""

    @abstractmethod
    def serve(self, responses: Sequence[Raw], key: str) -> AbstractContextManager[Rig]:
        """A server that needs `key` and gives the responses in turn. Fail on leaving if it refused any request."""

    def replay(self, bodies: Iterator[Sequence[bytes]]) -> Agent[Any] | None:
        """An agent whose provider reads the next of `bodies` for each reply, one chunk at a time, under status 200.

        Without one, fewer splits are tried, through `serve`, where the network may join the chunks again.
        """
        return None

    def _serve(self, *script: Reply | Raw) -> AbstractContextManager[Rig]:
        responses = []
        for item in script:
            if isinstance(item, Reply):
                item = Raw([self.encode(item)])
            responses.append(item)
        return self.serve(responses, _KEY)

    async def _talk(
        self, *script: Reply | Raw, prompt: Any = "Go.", **changes: Any
    ) -> tuple[RunResult[Any], list[Sent]]:
        """The result of one run against the script, and what each of its requests held."""
        changes.setdefault("tools", [echo, broken, photo])
        with self._serve(*script) as rig:
            result = await rig.agent.clone(**changes).run(prompt)
            return result, [self.decode(body) for body in rig.bodies]

    async def _fail(self, response: Reply | Raw) -> ModelError:
        """The error that a response leads to."""
        with self._serve(response, Reply(["A second attempt."])) as rig:
            error, _ = await _failure(rig.agent)
            assert len(rig.bodies) == 1, "a provider makes one attempt"
        return error

    async def test_a_prompt_gets_its_answer(self) -> None:
        settings = {"max_tokens": 5000}
        result, sent = await self._talk(Reply(["Hel", "lo."]), instructions="Be brief.", tools=[], settings=settings)
        assert (result.output, result.usage.input_tokens, result.usage.output_tokens) == ("Hello.", 10, 5)
        assert sent == [Sent("Be brief.", ["Go."], max_tokens=5000)]

    async def test_text_and_reasoning_are_streamed_apart(self) -> None:
        with self._serve(Reply(["Sev", "en."], ["Three ", "and four."])) as rig:
            events = [event async for event in rig.agent.stream("Go.")]
        assert [event.text for event in events if isinstance(event, TextDelta)] == ["Sev", "en."]
        assert [event.text for event in events if isinstance(event, ReasoningDelta)] == ["Three ", "and four."]

    async def test_a_reader_hears_a_reply_before_it_ends_and_can_cancel(self) -> None:
        with self._serve(Raw([self.encode(Reply(["So far"], fault="cut"))], end="hang")) as rig:
            heard = []
            stream = rig.agent.stream("Go.")
            with anyio.fail_after(_PATIENCE):
                async for event in stream:
                    heard.append(event)
                    if isinstance(event, TextDelta):
                        stream.cancel()
        last: Any = heard[-1]
        assert (last.result.status, last.result.messages[-1].text) == ("cancelled", "So far")

    async def test_calls_run_and_go_back_in_order_though_ids_are_reused(self) -> None:
        script = Reply(["First."], calls=[_echo("a"), _echo("b")]), Reply(calls=[_echo("c")]), Reply(["Done."])
        result, sent = await self._talk(*script)
        assert (result.output, result.usage.requests, result.usage.input_tokens) == ("Done.", 3, 30)
        assert sent[0].tools == sent[2].tools == ["echo", "broken", "photo"]
        assert sent[2].calls == [("echo", {"text": text}) for text in "abc"]
        assert (sent[2].results, sent[2].texts) == (["a", "b", "c"], ["Go.", "First."])

    async def test_a_call_without_arguments_runs(self) -> None:
        _, sent = await self._talk(Reply(calls=[("echo", "")]), Reply(["Done."]))
        assert (sent[1].calls, sent[1].results) == ([("echo", {})], ["nothing"])

    async def test_failed_empty_and_unknown_calls_make_a_valid_request(self) -> None:
        calls = [("broken", "{}"), _echo(""), _echo(" \n"), ("no such.tool!", "{}")]
        result, sent = await self._talk(Reply(["\n\n"], calls=calls), Reply(["Done."]))
        assert (result.output, len(sent[1].results)) == ("Done.", 4)
        assert "out of order" in sent[1].results[0]

    async def test_a_session_goes_on_after_an_empty_reply(self) -> None:
        with self._serve(Reply(), Reply(["Asked again."]), Reply(["Yes."])) as rig:
            first = await rig.agent.run("One.")
            second = await rig.agent.run("Two.", session_id=first.session_id)
            assert second.output == "Yes."
            said = " ".join(self.decode(rig.bodies[2]).texts)
        assert 0 <= said.find("One.") < said.find("Two.")

    async def test_reasoning_returns_only_to_the_model_that_made_it(self) -> None:
        reasoned_call = Reply(reasoning=["Let me ", "see."], calls=[_echo("a")])
        with self._serve(reasoned_call, Reply(["A."]), Reply(["B."])) as rig:
            agent = rig.agent.clone(tools=[echo])
            result = await agent.run("Go.")
            await agent.clone(model=f"{agent.model}-other").run("Again.", session_id=result.session_id)
            own = self.decode(rig.bodies[1])
            other = self.decode(rig.bodies[2])
        assert [part.text for part in result.messages[1].parts if isinstance(part, Reasoning)] == ["Let me see."]
        assert (own.reasoning, other.reasoning) == (["Let me see."], [])
        assert (other.texts, other.results) == (["Go.", "A.", "Again."], ["a"])

    async def test_images_are_sent_from_prompts_and_results(self) -> None:
        script = Reply(calls=[("photo", "{}"), _echo("a")]), Reply(["Seen."])
        _, sent = await self._talk(*script, prompt=["Look.", _PNG])
        assert (sent[0].images, sent[1].images) == ([_PNG.data], [_PNG.data, _GIF.data])
        assert "A photo." in sent[1].results[0]

    async def test_arguments_are_streamed_under_their_calls(self) -> None:
        if not self.named_arguments:
            return
        with self._serve(Reply(calls=[_echo("a"), _echo("b")]), Reply(["Done."])) as rig:
            stream = rig.agent.clone(tools=[echo]).stream("Go.")
            pieces = [event async for event in stream if isinstance(event, ArgumentsDelta)]
            result = await stream.wait()
        for call in result.messages[1].calls:
            text = "".join(piece.text for piece in pieces if (piece.call_id, piece.name) == (call.id, "echo"))
            assert json.loads(text) == call.arguments

    async def test_files_are_sent_from_prompts_and_results(self) -> None:
        if not self.files:
            return
        notes = File.from_bytes(b"Plain words", "text/plain", "notes.txt")
        form, report = (File.from_bytes(b"%PDF-1.4 " + name, "application/pdf") for name in (b"form", b"report"))

        def fetch() -> File:
            """Fetch the report."""
            return report

        with self._serve(Reply(calls=[("fetch", "{}")]), Reply(["Read."])) as rig:
            agent = rig.agent.clone(tools=[fetch])
            async with agent:
                assert (await agent.run(["Read.", notes, form])).output == "Read."
                prefix, _, name = (agent.model or "").partition(":")
                info = await (await agent.providers())[prefix].info(name)
            body = json.dumps(rig.bodies[1])
        assert "Plain words" in body or notes.data in body
        assert [form.data in body, report.data in body] == ["application/pdf" in info.file_types] * 2

    async def test_a_hosted_tool_is_sent_or_refused(self) -> None:
        if not self.hosted_tools:
            return
        with self._serve(Reply(["Plain."]), Reply(["Searched."])) as rig:
            await rig.agent.run("Go.")
            try:
                await rig.agent.clone(settings={"hosted_tools": ["web_search"]}).run("Go.")
            except RunFailed as failed:
                error = failed.result.exception
                assert isinstance(error, ModelError) and (error.kind, len(rig.bodies)) == ("unsupported", 1)
            else:
                assert ["search" in json.dumps(body).lower() for body in rig.bodies] == [False, True]

    async def test_another_models_hosted_use_stays_its_own(self) -> None:
        if not self.hosted_tools:
            return
        use = HostedUse("web_search", "tides", "High at noon", opaque={"item": {"type": "sealed-block"}})
        answer = Text("At noon.", citations=(Citation("https://tides.example"),))
        history = [Message.user("When?"), Message("assistant", (use, answer), "another:model")]
        with self._serve(Reply(["Yes."])) as rig:
            assert (await rig.agent.run("Sure?", history=history)).output == "Yes."
            body = json.dumps(rig.bodies[0])
        assert "At noon." in body and "sealed-block" not in body

    async def test_any_text_travels_intact(self) -> None:
        script = Reply(calls=[_echo(_AWKWARD)]), Reply([_AWKWARD, "."])
        result, sent = await self._talk(*script, prompt=f"{_AWKWARD}\0\udc9f end")
        assert (result.output, sent[1].results) == (f"{_AWKWARD}.", [_AWKWARD])
        assert sent[0].texts[0].startswith(_AWKWARD)
        assert sent[0].texts[0].endswith(" end")

    async def test_a_stream_split_at_any_byte_gives_the_same_reply(self) -> None:
        body = self.encode(Reply([_AWKWARD, "."], ["Hm\xe9"], [_echo("\xe9"), ("echo", "")]))
        byte_by_byte = [bytes([byte]) for byte in body]
        in_two = [[body[:at], body[at:]] for at in range(1, len(body))]
        splits = [[body], byte_by_byte, *in_two]
        async with AsyncExitStack() as stack:
            agent = self.replay(iter(splits))
            if agent is None:
                splits = [[body], byte_by_byte, *in_two[::50]]
                agent = stack.enter_context(self._serve(*map(Raw, splits))).agent
            await stack.enter_async_context(agent)
            model = agent.model or ""
            providers = await agent.providers()
            provider = providers[model.partition(":")[0]]
            request = Request(model, "", Transcript([Message.user("Go.")]), (), agent.settings)
            whole = _Heard()
            first = await provider.complete(request, whole)
            for chunks in splits[1:]:
                heard = _Heard()
                response = await provider.complete(request, heard)
                assert (response, heard) == (first, whole), f"split after byte {len(chunks[0])}"
        assert first.text == whole.answer == f"{_AWKWARD}."
        assert [call.arguments for call in first.message.calls] == [{"text": "\xe9"}, {}]

    async def test_tool_choice_is_sent_or_refused(self) -> None:
        for choice in ("none", "required", "echo"):
            with self._serve(Reply(["Done."])) as rig:
                agent = rig.agent.clone(tools=[echo], settings={"tool_choice": choice})
                if self.tool_choice or choice == "none":
                    await agent.run("Go.")
                    sent = self.decode(rig.bodies[0])
                    assert sent.tool_choice == choice or (choice == "none" and not sent.tools)
                else:
                    error, _ = await _failure(agent)
                    assert error.kind == "unsupported"
                    assert not rig.bodies

    async def test_typed_output_is_asked_for_and_repaired(self) -> None:
        result, sent = await self._talk(Reply(["Seven."]), Reply(['{"total"', ": 7}"]), tools=[], output_type=_SCHEMA)
        assert result.output == {"total": 7}
        assert '"total"' in sent[0].instructions
        schema = sent[0].output_schema or {}
        if self.output_schema:
            assert schema.get("required") == ["total"]
        else:
            assert "required" not in schema

    async def test_cached_tokens_are_part_of_the_input_and_counted_once(self) -> None:
        cached = 800 if self.cache_usage else 0
        result, _ = await self._talk(Reply(["Hi."], usage=Usage(1000, 100, cache_read_tokens=cached)))
        assert result.usage == Usage(1000, 100, cache_read_tokens=cached, requests=1)

    async def test_an_answer_that_was_cut_or_refused_is_not_completed(self) -> None:
        result, _ = await self._talk(Reply(["The total is"], finish="length"))
        assert (result.status, result.stop_kind) == ("stopped", "output_limit")
        if self.refusals:
            result, _ = await self._talk(Reply(["I cannot"], finish="refusal"))
            assert (result.status, result.stop_kind) == ("stopped", "refusal")

    async def test_no_call_runs_from_a_reply_that_reached_the_output_limit(self) -> None:
        last_call = _echo("ab")
        if self.cut_arguments:
            last_call = ("echo", '{"text":"ab')
        result, sent = await self._talk(Reply(calls=[_echo("a"), last_call], finish="length"), Reply(["Sorry."]))
        assert result.output == "Sorry."
        assert ["output limit" in text for text in sent[1].results] == [True, True]

    async def test_a_stream_that_ends_early_is_never_an_answer(self) -> None:
        for reply in (Reply(["The total is"], fault="cut"), Reply(calls=[_echo("a")], fault="cut")):
            body = self.encode(reply)
            for response in (Raw([body]), Raw([body], end="cut"), Raw([body[:-5]]), Raw([])):
                error = await self._fail(response)
                assert (error.kind, error.retryable) == ("transport", True)

    async def test_an_error_in_mid_reply_is_reported_in_the_servers_words(self) -> None:
        error = await self._fail(Reply(["The total is"], fault="overloaded"))
        assert (error.kind, error.retryable) == ("transport", True)
        assert "Overloaded" in str(error)

    async def test_errors_are_typed_and_quote_the_server_but_never_the_key(self) -> None:
        for status, words, kind, retryable in (
            (400, "That is not allowed", "rejected", False),
            (400, self.overflow_message, "overflow", False),
            (401, "That key is wrong", "authentication", False),
            (402, "Pay first", "quota", False),
            (429, "Slow down", "rate_limit", True),
            (500, "It broke", "transport", True),
        ):
            body = self.encode_error(status, f"{words} (key {_KEY})")
            error = await self._fail(Raw([body], status, {"content-type": "application/json", "retry-after": "7"}))
            assert (error.kind, error.retryable, error.status) == (kind, retryable, status)
            assert words in str(error)
            assert _KEY not in f"{error!r} {error.__cause__!r}"
            assert error.retry_after == 7 or not retryable

    async def test_a_web_page_gets_a_short_error(self) -> None:
        page = b"<!DOCTYPE html>\n<html><title>Sign in</title>\n%b</html>\n" % (b"<p>Words.</p>\n" * 5000)
        for status, kind in ((200, "protocol"), (502, "transport")):
            error = await self._fail(Raw([page], status, {"content-type": "text/html"}))
            assert error.kind == kind
            assert len(str(error)) < 2000

    async def test_an_endless_line_is_refused(self) -> None:
        if not self.own_parser:
            return
        body = self.encode(Reply(["x" * 100]))
        start = body.partition(b"x" * 100)[0]  # all that comes before the text
        error = await self._fail(Raw([start, *[b"x" * 1_000_000] * 100], end="hang"))
        assert (error.kind, error.retryable) == ("protocol", False)
