"""Putting a run's question to the editor. Whatever is not a clear answer leaves the question open."""

from acp import Client, schema

from seamline import Answer, Question
from seamline.cli import printable, user_name


class Dismissed(Exception):
    """The editor took the question away unanswered."""


async def permission(client: Client, session_id: str, question: Question, call: schema.ToolCallUpdate) -> Answer | None:
    options = [schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once")]
    answers = {"allow": Answer(True, by=user_name()), "deny": Answer(False, by=user_name())}
    if question.offer:
        name = printable(f"Always allow {question.offer}")
        options.append(schema.PermissionOption(option_id="always", name=name, kind="allow_always"))
        answers["always"] = Answer(True, by=user_name(), always=True)
    options.append(schema.PermissionOption(option_id="deny", name="Deny", kind="reject_once"))
    outcome = (await client.request_permission(session_id=session_id, tool_call=call, options=options)).outcome
    if not isinstance(outcome, schema.AllowedOutcome):
        raise Dismissed
    return answers.get(outcome.option_id)


async def form(client: Client, session_id: str, question: Question) -> Answer | None:
    fields = schema.ElicitationSchema(
        properties={"answer": schema.ElicitationStringPropertySchema(title="Answer")}, required=["answer"]
    )
    who = f"{' > '.join(question.path)}: " if question.path else ""
    reply = await client.create_elicitation(
        message=printable(f"{who}{question.reason}\n\n{question.detail}".strip()),
        mode=schema.ElicitationFormSessionMode(session_id=session_id, requested_schema=fields),
    )
    if isinstance(reply, schema.DeclineElicitationResponse):
        return Answer(False, "The user declined to answer.", user_name())
    text = (reply.content or {}).get("answer") if isinstance(reply, schema.AcceptElicitationResponse) else None
    return Answer(text, by=user_name()) if isinstance(text, str) else None
