"""Tools and answers as people and models really write them."""

import json
import threading
from dataclasses import dataclass
from functools import partial

import anyio
import numpy
import pytest
from pydantic import BaseModel

from seamline import Agent, Finish, RunFailed, tool
from seamline.testing import ScriptedModel, call, say
from support.kit import results


async def result_of(function, **arguments):
    made = tool(function, name="t")
    return results(await Agent(ScriptedModel([call("t", **arguments), "ok"]), tools=[made]).run("go"))[0]


async def test_a_generator_runs_like_any_tool():
    release = threading.Event()

    def lines():
        yield threading.current_thread() is threading.main_thread()
        yield "b"

    async def async_lines():
        yield "a"

    def slow():
        yield release.wait(60)

    async def async_slow():
        yield await anyio.sleep_forever()

    assert [(await result_of(each)).text for each in (lines, async_lines)] == ['[false, "b"]', '["a"]']
    assert [(await result_of(tool(each, timeout=0.05))).outcome for each in (slow, async_slow)] == ["timeout"] * 2
    assert "100,000 items" in (await result_of(lambda: iter(int, 1))).text
    release.set()


class Frame:
    def to_dict(self):
        return {"price": {0: numpy.float32(1.5), 1: object()}}


@dataclass
class Row:
    name: str
    handle: object


async def test_one_odd_value_never_costs_the_rest_of_a_result():
    loop = ["first"]
    loop.append(loop)
    odd = {
        "n": numpy.int64(3),
        "a": numpy.eye(2),
        "f": Frame(),
        "b": b"\xff",
        "r": Row("x", threading.Lock()),
        "l": loop,
    }
    got = json.loads((await result_of(lambda: odd)).text)
    assert (got["n"], got["a"], got["f"]["price"]["0"]) == (3, [[1, 0], [0, 1]], 1.5)
    assert (got["r"]["name"], got["l"][0]) == ("x", "first")
    assert got["b"] == "<a bytes, which has no JSON form>"


async def test_not_a_number_is_valid_json():
    finish = tool(lambda: Finish({"mean": float("nan"), "max": numpy.float64("inf")}), name="t")
    result = await Agent(ScriptedModel([call("t")]), tools=[finish]).run("go")
    assert result.output == json.loads(results(result)[0].text) == {"mean": "NaN", "max": "Infinity"}


@pytest.mark.parametrize(
    ("section", "notes", "rest"),
    [
        ("Args:\n    - bay: Which bay.\n    - dock: Which dock.", ["Which bay.", "Which dock."], ""),
        ("Args:\n    bay, dock: Where.", ["Where.", "Where."], ""),
        (
            "Args:\n    `bay` (str): Which\n        bay.\n\nReturns:\n    A list.",
            ["Which bay.", None],
            "Returns:\n    A list.",
        ),
        ("Args:\n    bay: Which bay.\n    gate: Gone now.", ["Which bay.", None], "Args:\n    gate: Gone now."),
        ("Args:\n    bay: Which bay.\n\nNever on Sundays.", ["Which bay.", None], "Never on Sundays."),
        ("Args:\n    the bay, as a letter", [None, None], "Args:\n    the bay, as a letter"),
        ("Args:\nbay: Which bay.", [None, None], "Args:\nbay: Which bay."),
        (
            "Parameters\n----------\nbay, dock : str\n    Where.\n\nNotes\n-----\nSlow.",
            ["Where."] * 2,
            "Notes\n-----\nSlow.",
        ),
        (":param str bay: Which bay.\n:type dock: str\n:returns: A list.", ["Which bay.", None], ":returns: A list."),
    ],
)
def test_no_text_of_a_docstring_is_lost(section, notes, rest):
    def stock(bay: str, dock: str): ...

    stock.__doc__ = f"List the stock.\n\n{section}"
    spec = tool(stock).spec
    assert [each.get("description") for each in spec.schema["properties"].values()] == notes
    assert spec.description == f"List the stock.\n\n{rest}".strip()


def test_a_bare_partial_has_its_functions_name_and_text():
    def stock(database: object, bay: str):
        """List the stock."""

    spec = tool(partial(stock, object())).spec
    assert (spec.name, spec.description, list(spec.schema["properties"])) == ("stock", "List the stock.", ["bay"])


class Address(BaseModel):
    zip: str


async def test_a_whole_number_passes_for_text_at_any_depth():
    def ship(order: str, to: Address, tags: list[str], either: int | str, maybe: str | None = None):
        return [order, to.zip, tags, either, maybe]

    shipped = await result_of(ship, order=40172, to={"zip": 10115}, tags=[1, "b"], either=7, maybe=8)
    assert json.loads(shipped.text) == ["40172", "10115", ["1", "b"], 7, "8"]
    for ambiguous in (3.10, True):
        assert (await result_of(ship, order=ambiguous, to={"zip": "1"}, tags=[], either=1)).outcome == "invalid"


RAW = {
    "type": "object",
    "properties": {
        "day": {"type": "string", "pattern": r"^\d{4}-\d\d-\d\d$"},
        "at": {"type": "string", "format": "date-time"},
        "name": {"type": "string", "pattern": r"^\p{L}+$"},
        "ids": {"type": "array", "items": {"type": "string"}, "uniqueItems": True},
        "count": {"type": "integer", "exclusiveMinimum": 0},
        "note": {"type": "string", "nullable": True},
        "kids": {"type": "array", "items": {"$ref": "#"}},
    },
}


@pytest.mark.parametrize(
    ("arguments", "got"),
    [
        ({"day": "next Tuesday"}, None),
        ({"at": "noon"}, None),
        ({"name": "R2D2"}, None),
        ({"ids": ["a", "a"]}, None),
        ({"count": 0}, None),
        ({"kids": [{"kids": [{"day": "soon"}]}]}, None),
        ({"name": "Müller", "note": None}, {"name": "Müller", "note": None}),
        ({"count": "3", "ids": "[7]", "day": None}, {"count": 3, "ids": ["7"]}),
    ],
)
async def test_a_whole_schema_is_checked(arguments, got):
    result = await result_of(tool(lambda **given: given, name="t", schema=RAW), **arguments)
    assert (None if result.outcome == "invalid" else json.loads(result.text)) == got


async def test_an_output_schemas_pattern_is_checked():
    model = ScriptedModel(['{"day": "next Tuesday"}', '{"day": "2026-03-03"}'])
    assert (await Agent(model, output_type=RAW).run("When?")).output == {"day": "2026-03-03"}


@pytest.mark.parametrize(
    "reply",
    [
        'Found [2 items]: {"zip": "10115"} [2024-01-01]',
        'Here it is:\n{"zip": "10115"}',
        'Perhaps {"zip": "99999"}? No.</think>\n{"zip": "10115"}',
        '{"zip": "10115"}\nAs in [1], I used the {zip} field.',
        'Sure.\n```json\n{"zip": 10115}\n```\nOr, in short:\n```\n{"zip": "10115"}\n```',
    ],
)
async def test_the_one_json_value_in_a_reply_is_found(reply):
    assert (await Agent(ScriptedModel([reply]), output_type=Address).run("go")).output.zip == "10115"


@pytest.mark.parametrize("reply", ['{"zip": "1"} or {"zip": "2"}', '{"old": {"zip": "1"}, "zip": "2", }', "[" * 5000])
async def test_an_ambiguous_or_broken_answer_is_sent_back(reply):
    assert (await Agent(ScriptedModel([reply, '{"zip": "3"}']), output_type=Address).run("go")).output.zip == "3"


@pytest.mark.parametrize(
    "reply",
    [
        say("", reasoning="Hm."),
        " \n",
        "<think>Hm.</think>",
        '<tool_call>{"name": "look", "arguments": {}}</tool_call>',
        'Let me see.\n<tool_call>{"name": "look"}</tool_call>',
        "[TOOL_CALLS]look{}",
        '{"name": "look", "arguments": {}}',
        '```xml\n<tool_call>{"name": "look"}</tool_call>\n```',
        'Let me see. <tool_call>{"name": "look"}',
        "<thinking>Hm.</thinking>",
    ],
)
@pytest.mark.parametrize("output_type", [None, dict])
async def test_a_reply_that_is_no_answer_never_completes_a_run(reply, output_type):
    model = ScriptedModel([reply] * 3 + ["{}"])
    agent = Agent(model, tools=[tool(lambda: 1, name="look")], output_type=output_type)
    with pytest.raises(RunFailed, match="gives no answer"):
        await agent.run("go", run_id="r")
    assert len(model.requests) == 3
    assert (await agent.resume("r")).output in ("{}", {})


async def test_an_answer_may_speak_of_tool_calls():
    text = "Qwen writes <tool_call>{}</tool_call> for a call."
    assert (await Agent(ScriptedModel([text])).run("How?")).output == text


@pytest.mark.parametrize(
    ("schema", "given", "got"),
    [
        ({"type": "number", "maximum": 100}, "NaN", "invalid"),
        ({"type": "integer"}, 5.0, "5"),
        ({"type": "integer"}, "007", "7"),
        ({"type": "boolean"}, "True", "True"),
        ({"type": "number", "multipleOf": 0.01}, 19.99, "19.99"),
        ({"type": "number", "multipleOf": 0.01}, 19.995, "invalid"),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 0.5, "0.5"),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 0, "invalid"),
        ({"type": "array", "items": [{"type": "number"}]}, [{}], "invalid"),
        ({"enum": ["a"], "nullable": True}, None, "None"),
        ({"type": "any", "maximum": 3}, 1, "1"),
        ({"type": "any", "maximum": 3}, 4, "invalid"),
    ],
)
async def test_schemas_are_read_as_servers_write_them(schema, given, got):
    made = tool(lambda x: repr(x), name="t", schema={"properties": {"x": schema}, "required": ["x"]})
    result = await result_of(made, x=given)
    assert (result.text if result.outcome == "ok" else result.outcome) == got


async def test_a_schema_fetches_nothing(tmp_path, caplog):
    (other := tmp_path / "other.json").write_text('{"type": "string"}')
    made = tool(lambda a: a, name="t", schema={"properties": {"a": {"$ref": other.as_uri()}}})
    assert (await result_of(made, a=[1])).text == "[1]" and "'$ref' cannot be checked" in caplog.text


async def test_a_footnote_is_no_answer():
    model = ScriptedModel(["I found none, see [1].", "They are: [3]"])
    assert (await Agent(model, output_type=list[int]).run("go")).output == [3]
