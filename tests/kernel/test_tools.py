import functools
import threading
from dataclasses import dataclass
from typing import Annotated, Literal

import anyio
import pytest
from pydantic import BaseModel, Field

from seamline import Agent, Call, ConfigError, Finish, Image, Run, ToolError, events, tool
from seamline.testing import ScriptedModel, call
from support.kit import drain, plugin, results

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


async def outcome(function, *calls, plugins=()):
    model = ScriptedModel([list(calls), "done"])
    return results(await Agent(model, tools=[function], plugins=plugins).run("go"))


@dataclass
class Address:
    street: str


class Node(BaseModel):
    children: list["Node"] = []


def test_schema_comes_from_hints_docstring_annotated_and_field():
    def ship(
        run: Run,
        to: Address,
        speed: Literal["slow", "fast"],
        note: Annotated[str, "For the driver"] = "",
        boxes: int = Field(1, ge=1, description="How many"),
    ):
        """Ship an order.

        Args:
            speed: How soon
                it should arrive.

        Returns:
            A tracking number.
        """

    spec = tool(ship).spec
    assert spec.description == "Ship an order.\n\nReturns:\n    A tracking number."
    assert spec.schema["required"] == ["to", "speed"]
    assert spec.schema["properties"] == {
        "to": {"$ref": "#/$defs/Address"},
        "speed": {"enum": ["slow", "fast"], "type": "string", "description": "How soon it should arrive."},
        "note": {"type": "string", "default": "", "description": "For the driver"},
        "boxes": {"type": "integer", "default": 1, "minimum": 1, "description": "How many"},
    }


@pytest.mark.parametrize("section", ["Parameters\n----------\nx : int\n    The value.", ":param int x: The value."])
def test_numpy_and_sphinx_docstrings(section):
    def double(x: int): ...

    double.__doc__ = f"Double it.\n\n{section}\n"
    assert tool(double).spec.description == "Double it."
    assert tool(double).spec.schema["properties"]["x"]["description"] == "The value."


def test_postponed_annotations_give_the_same_schema():
    def eager(run: Run, to: Address, speed: Literal["slow"]): ...
    def postponed(run: "Run", to: "Address", speed: "Literal['slow']"): ...

    assert tool(postponed).spec.schema == tool(eager).spec.schema
    assert list(tool(eager).spec.schema["properties"]) == ["to", "speed"]


@pytest.mark.parametrize("hint", ["Missing", threading.Thread])
def test_a_type_without_a_schema_names_the_parameter(hint):
    def broken(fine: int, culprit): ...

    broken.__annotations__["culprit"] = hint
    with pytest.raises(ConfigError, match="Parameter 'culprit' of tool 'broken'"):
        Agent(ScriptedModel([]), tools=[broken]).run_sync("go")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"needs_aproval": True}, "Did you mean 'needs_approval'"),
        ({"effects": ["wrte"]}, "Did you mean 'write'"),
        ({"replay": "idempotant"}, "Did you mean 'idempotent'"),
        ({"name": "a b"}, "not a valid tool name"),
        ({"timeout": 0}, "must be positive"),
    ],
)
def test_bad_tool_options(options, message):
    with pytest.raises(ConfigError, match=message):
        tool(print, **options)


async def test_methods_partials_and_awkward_parameter_names():
    class Shop:
        stock = 14

        @tool
        def count(self, schema: str, _json: int, copy: Node):
            return [self.stock, schema, _json, len(copy.children)]

    def add(a: int, b: int):
        return a + b

    (counted,) = await outcome(Shop().count, call("count", schema="s", _json=1, copy={"children": [{}]}))
    (added,) = await outcome(tool(functools.partial(add, b=2), name="add"), call("add", a=1))
    assert (counted.text, added.text) == ('[14, "s", 1, 1]', "3")


async def test_json_in_a_string_is_decoded_before_the_gate_only_where_a_string_will_not_do():
    seen = []

    def label(tags: list[str], note: str, cents: int, urgent: bool = False):
        return repr((tags, note, cents))

    gate = plugin(before_tool_call=lambda call: seen.append(call.arguments))
    (result,) = await outcome(label, call("label", tags='["red"]', note="[1]", cents="70"), plugins=[gate])
    assert seen == [{"tags": ["red"], "note": "[1]", "cents": 70, "urgent": False}]
    assert result.text == "(['red'], '[1]', 70)"


async def test_a_ready_schema_is_sent_as_it_is_and_checked():
    schema = {
        "type": "object",
        "properties": {"tree": {"$ref": "#/$defs/T"}, "n": {"type": "number", "maximum": 5}},
        "required": ["tree"],
        "$defs": {"T": {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/T"}}}}},
    }
    echo = tool(lambda **arguments: arguments, name="echo", schema=schema)
    good, missing, large = await outcome(
        echo, call("echo", tree={"kids": [{"kids": []}]}, other=1), call("echo"), call("echo", tree={}, n=5.5)
    )
    assert echo.spec.schema == schema
    assert good.text == '{"tree": {"kids": [{"kids": []}]}, "other": 1}'
    assert "'tree' is a required property" in missing.text
    assert "n: 5.5 is greater than the maximum of 5" in large.text


async def test_bad_calls_say_how_to_mend_them_and_the_others_run():
    def search(query: str):
        return "found"

    unknown, invalid, broken, deep, good = await outcome(
        search,
        call("serach"),
        call("search", qeury="x"),
        Call.parse("search", '{"query": "ab'),
        Call.parse("search", '{"query":' + "[" * 5000 + "]" * 5000 + "}"),
        call("search", query="x"),
    )
    assert "Did you mean 'search'" in unknown.text
    assert "qeury" in invalid.text and "takes: query" in invalid.text
    assert "not a valid JSON object" in broken.text and deep.is_error
    assert (good.text, good.is_error) == ("found", False)


async def test_sync_tools_run_in_threads_side_by_side():
    meeting = threading.Barrier(3, timeout=20)

    def meet():
        meeting.wait()
        return "met"

    assert [result.text for result in await outcome(meet, *[call("meet")] * 3)] == ["met"] * 3


async def test_parallel_calls_are_bounded_and_results_keep_call_order():
    running, peak = set(), []

    async def work(n: int):
        running.add(n)
        peak.append(len(running))
        await anyio.sleep(0.01 * (6 - n))
        running.remove(n)
        return n

    model = ScriptedModel([[call("work", n=n) for n in range(6)], "done"])
    result = await Agent(model, tools=[work], max_parallel_calls=3).run("go")
    assert max(peak) == 3
    assert [r.text for r in results(result)] == list("012345")


async def test_a_serial_tool_is_a_barrier():
    log = []

    async def work(n: int):
        log.append(f"+{n}")
        await anyio.sleep(0.01)
        log.append(f"-{n}")

    calls = [call("work", n=1), call("work", n=2), call("alone", n=3), call("work", n=4)]
    await Agent(ScriptedModel([calls, "done"]), tools=[work, tool(work, name="alone", parallel=False)]).run("go")
    assert sorted(log[:2]) == ["+1", "+2"]
    assert log[4:] == ["+3", "-3", "+4", "-4"]


@pytest.mark.parametrize(("replay", "attempts"), [("never", 1), ("idempotent", 3)])
async def test_a_timeout_is_an_unknown_outcome_and_retried_only_if_idempotent(replay, attempts):
    keys = []

    @tool(timeout=0.01, retries=2, replay=replay)
    async def hang(run: Run):
        keys.append(run.idempotency_key)
        await anyio.sleep_forever()

    (result,) = await outcome(hang, call("hang"))
    assert result.is_error and "outcome is unknown" in result.text
    assert keys == keys[:1] * attempts


@pytest.mark.parametrize(
    ("error", "attempts", "text"),
    [(OSError("down"), 3, "OSError: down"), (ToolError("No."), 1, "No."), (SystemExit(2), 3, "SystemExit: 2")],
)
async def test_failures_become_results(error, attempts, text):
    tries = []

    @tool(retries=2)
    async def flaky():
        tries.append(1)
        raise error

    (result,) = await outcome(flaky, call("flaky"))
    assert (result.text, result.is_error, len(tries)) == (text, True, attempts)


async def test_images_progress_and_notices_from_a_thread():
    def draw(run: Run):
        run.progress("half", 0.5)
        run.emit("drawn", {"n": 1})
        return ["a chart", Image.from_bytes(PNG)]

    seen = await drain(Agent(ScriptedModel([call("draw"), "done"]), tools=[draw]).stream("go"))
    started, progress, notice, finished = [e for e in seen if e.type.startswith(("tool", "notice"))]
    assert isinstance(progress, events.ToolProgress)
    assert (progress.call_id, progress.text, progress.fraction) == (started.call_id, "half", 0.5)
    assert (notice.plugin, notice.data) == ("agent", {"n": 1})
    assert [part.type for part in finished.result.content] == ["text", "image"]


async def test_a_result_can_finish_the_run():
    model = ScriptedModel([[call("submit"), call("other")]])
    tools = [tool(lambda: Finish({"score": 3}), name="submit"), tool(lambda: "ran", name="other")]
    result = await Agent(model, tools=tools).run("go")
    assert result.output == {"score": 3}
    assert results(result)[1].text == "ran"


async def test_a_large_result_is_cut_visibly():
    (result,) = await outcome(tool(lambda: "x" * 3_000_000, name="big"), call("big"))
    assert result.text == "x" * 100_000 + "\n[Cut: this is the first 100,000 of 3,000,000 characters. Ask for less.]"


async def test_a_result_without_a_json_form_says_that_the_tool_ran():
    (result,) = await outcome(tool(lambda: object(), name="odd"), call("odd"))
    assert result.is_error and result.text.startswith("The tool ran")


async def test_null_means_left_out_only_where_null_will_not_do():
    def page(query: str, limit: int = 10, after: int | None = 5):
        return [limit, after]

    good, bad = await outcome(page, call("page", query="x", limit=None, after=None), call("page", query=None))
    assert good.text == "[10, null]"
    assert "query: Field required" in bad.text
