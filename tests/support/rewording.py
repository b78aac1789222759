"""Takes runs that end in every way through the plugins that read them, and prints what each concluded, as JSON.

It prints no message of the kernel's, so its output must not depend on their wording.
"""

import json
import os
import sys
from pathlib import Path

import anyio

from seamline import Agent, Ask, Call, Deny, Plugin, Run, hookimpl, tool
from seamline.testing import ScriptedModel, call, say

REPLIES = {
    "ok": call("pay", cents=1),
    "denied": call("pay", cents=900),
    "refused by a person": call("pay", cents=50),
    "invalid": call("pay", cents="many"),
    "unknown tool": call("py"),
    "broken": Call.parse("pay", "{"),
    "timeout": call("hang"),
    "nested": call("settle"),
    "loop": call("pay", cents=1),
    "cut": say("Once upon", finish="length"),
    "refusal": say("No.", finish="refusal"),
    "bad reply": "forbidden",
    "forbidden": "unreached",
    "plugin": call("give_up"),
}


def reply(request):
    prompt = next(message.text for message in reversed(request.messages) if message.author == "user")
    return "Done." if request.messages[-1].role == "tool" and prompt != "loop" else REPLIES[prompt]


def pay(cents: int):
    return "paid"


@tool(timeout=0.01)
async def hang():
    await anyio.sleep_forever()


async def settle(run: Run):
    await run.step("ledger", lambda: 1)
    return (await run.call_tool("inner", "pay", {"cents": 900})).outcome


def give_up(run: Run):
    run.stop("the database refused the connection")


class Shop(Plugin):
    @hookimpl
    def models(self):
        return {"shop": ScriptedModel(reply)}

    @hookimpl
    def tools(self):
        return [pay, hang, settle, give_up]

    @hookimpl
    def before_tool_call(self, call):
        return {900: Deny("too much"), 50: Ask("sure?")}.get(call.arguments.get("cents"))

    @hookimpl
    def input_guardrail(self, message):
        return Deny("no") if message.text == "forbidden" else None

    @hookimpl
    def output_guardrail(self, text):
        return Deny("no") if text == "forbidden" else None


def picked(data, *keys):
    """The values of these keys, at any depth."""
    if isinstance(data, dict):
        own = [[key, value] for key, value in data.items() if key in keys and not isinstance(value, dict | list)]
        return own + picked(list(data.values()), *keys)
    return [found for item in data for found in picked(item, *keys)] if isinstance(data, list) else []


async def readers(prompt):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from seamline_audit import Audit, Metrics, explain_run
    from seamline_evals import RecordedRun, replay
    from seamline_otel import Otel
    from seamline_sessions import Sessions

    tracer, spans, log = TracerProvider(), InMemorySpanExporter(), Path(f"{prompt}.jsonl")
    tracer.add_span_processor(SimpleSpanProcessor(spans))
    async with Agent("shop:x", plugins=[Shop(), Audit(log=log), Otel(tracer_provider=tracer)], max_turns=2) as agent:
        result = await agent.run(prompt, approver=lambda question: False)
        journal = await agent.journal()
        stored = await Sessions(journal).read(result.run_id)
        metrics = await Metrics.read(journal, result.session_id)
        recorded = await RecordedRun.read(journal, result.run_id)
        return {
            "sessions": [[each.call.name, each.nested, len(each.questions)] for each in stored.calls.values()],
            "why": picked(await explain_run(journal, result.run_id), "kind", "outcome", "status", "subject"),
            "log": picked([json.loads(line) for line in log.read_text().splitlines()], "event", "outcome", "stop_kind"),
            "metrics": {name: value for name, value in vars(metrics).items() if isinstance(value, int)},
            "otel": [
                [span.name, span.status.status_code.name, picked(dict(span.attributes), *OTEL_KEYS)]
                for span in spans.get_finished_spans()
            ],
            "replay": [found.kind for found in (await replay(recorded, agent)).differences],
        }


OTEL_KEYS = ("error.type", "seamline.tool.outcome", "seamline.run.stop_kind", "seamline.run.status")


async def editor():
    import acp
    from acp import schema

    class Editor:
        async def session_update(self, session_id, update, **_):
            seen.extend(filter(None, [getattr(update, "status", None)]))

        async def request_permission(self, session_id, tool_call, options, **_):
            reject = next(option.option_id for option in options if option.kind == "reject_once")
            return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=reject))

    Path("agent.toml").write_text('model = "shop:x"\nmax_turns = 2\n[plugins."support.rewording:Shop"]\n')
    command = [Path(sys.executable).with_name("kernel"), "acp", "-f", "agent.toml"]
    seen = []
    async with acp.spawn_agent_process(Editor(), *map(str, command), env=os.environ) as (agent, _):
        await agent.initialize(1)
        for prompt in REPLIES:
            session = await agent.new_session(cwd=str(Path.cwd()), mcp_servers=[])
            ended = await agent.prompt(session_id=session.session_id, prompt=[schema.TextContentBlock(text=prompt)])
            seen.append([prompt, ended.stop_reason])
    return seen


async def main():
    denied = await Agent("shop:x", plugins=[Shop()]).run("denied")
    facts = {"acp": await editor(), **{prompt: await readers(prompt) for prompt in REPLIES}}
    print(json.dumps({"sample": denied.messages[2].text, "facts": facts}))


if __name__ == "__main__":
    anyio.run(main)
