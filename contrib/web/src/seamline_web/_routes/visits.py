"""Plugins' commands, status lines and panels."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request

from seamline import Answer, ConfigError, JournalError, SeamlineError, suggest
from seamline_frontend import Move, Panel, as_json, is_command, problem
from seamline_sessions import StoredSession
from seamline_web import _bodies as bodies
from seamline_web import _shapes as shapes
from seamline_web._context import Context, Id, RequestContext
from seamline_web._refusals import Refusal, log
from seamline_web._visit import Visit
from seamline_web._visits import SCOPE_KEY, Visits

router = APIRouter(tags=["visits"])
Json = dict[str, Any]
RECENT_SESSIONS = 200
_BRANCH = re.compile(r"(.*) \(branch ([0-9]{1,9})\)")


async def _visits(request: Request) -> Visits:
    visits: Visits = request.scope[SCOPE_KEY]
    return visits


OpenVisits = Annotated[Visits, Depends(_visits)]


async def _visit(context: Context, visits: OpenVisits, visit_id: Id) -> Visit:
    return await visits.find(context, visit_id)


ThisVisit = Annotated[Visit, Depends(_visit)]


@router.post("/visits", status_code=201)
async def begin_visit(context: Context, visits: OpenVisits, body: bodies.Place | None = None) -> shapes.Visit:
    """Begin a visit, in a session or in a new one. Commands and panels are used through it."""
    session_id = body.session_id if body else None
    if session_id and not session_id.isprintable():
        raise Refusal(400, "A session's id has only printable characters.")
    visit = await visits.open(context, session_id)
    # In a task, since a plugin may ask something, and the client needs the visit's id to hear that.
    context.service.tasks.start_soon(visit.enter, Move("start", target=visit.session_id))
    return shapes.Visit(visit_id=visit.id, session_id=visit.session_id)


@router.delete("/visits/{visit_id}", status_code=204)
async def end_visit(visits: OpenVisits, visit: ThisVisit) -> None:
    """Its open questions get no answer. A visit also ends after ten minutes without a request."""
    await visits.close(visit)


@router.get("/visits/{visit_id}", response_model=shapes.Surroundings)
async def get_visit(visit: ThisVisit) -> Json:
    """The commands and the panels, and what the status lines and the pinned panels say now."""
    extensions = visit.extensions
    pinned = {panel.name: as_json(content) for panel, content in await extensions.pinned(visit)}
    commands = [
        {"name": name, "usage": command.usage, "help": command.help, "panel": command.panel and command.panel.name}
        for name, command in extensions.commands.items()
    ]
    return {
        "session_id": visit.session_id,
        "model": visit.context.model_in(visit.session_id),
        "commands": commands,
        "status": [vars(status) for status in await extensions.status(visit)],
        "panels": [_panel_json(panel, pinned.get(name, [])) for name, panel in extensions.panels.items()],
    }


@router.get("/visits/{visit_id}/news")
async def visit_news(visit: ThisVisit, after: Annotated[int, Query(ge=0)] = 0) -> shapes.News:
    """What plugins have shown, asked and done since the item numbered `after`. That and earlier ones are dropped."""
    while visit.news and visit.news[0]["number"] <= after:
        visit.news.popleft()
    return shapes.News(news=list(visit.news))


@router.post("/visits/{visit_id}/answers/{question_id}", status_code=204)
async def answer_visit(visit: ThisVisit, question_id: Id, body: bodies.VisitAnswer) -> None:
    """Answer an `ask` or a `question` of the news."""
    answer = None
    if body.value is not None:
        answer = Answer(body.value, body.reason, by=visit.user, always=body.always)
    visit.answer(question_id, answer)


@router.post("/visits/{visit_id}/commands")
async def run_command(visit: ThisVisit, body: bodies.CommandLine) -> shapes.Shown:
    """Carry out a command. While it runs, fetch the news: it may be waiting for an answer."""
    if not is_command(body.line):
        raise Refusal(400, "A command is a slash and a name, such as /help.")
    with _blaming_the_plugin():
        return shapes.Shown(content=as_json(await visit.extensions.run_command(visit, body.line)))


@router.get("/visits/{visit_id}/panels/{panel_name}", response_model=shapes.Panel)
async def get_panel(visit: ThisVisit, panel_name: Id, q: Annotated[str, Query(max_length=1_000)] = "") -> Json:
    """What a panel shows now. `q` is the phrase for one that is searchable."""
    panel = await _panel(visit, panel_name)
    with _blaming_the_plugin():
        return _panel_json(panel, as_json(await panel.content(visit, q)))


@router.post("/visits/{visit_id}/panels/{panel_name}")
async def perform_action(visit: ThisVisit, panel_name: Id, body: bodies.PanelAction) -> shapes.Shown:
    """Carry out one of a panel's actions. Showing its `confirm` first is the client's job."""
    panel = await _panel(visit, panel_name)
    with _blaming_the_plugin():
        content = await panel.perform(visit, body.action, body.row_id, body.values, body.q)
        return shapes.Shown(content=as_json(content))


@router.post("/visits/{visit_id}/model", status_code=204)
async def choose_model(visit: ThisVisit, body: bodies.ModelChoice) -> None:
    """For the session's next runs. Staff may name any model, and others one of the app's `allowed_models`."""
    await visit.reconfigure(model=body.model)


@router.post("/visits/{visit_id}/move")
async def move_visit(visit: ThisVisit, body: bodies.Place) -> shapes.Visit:
    """Go to another session, or to a new one. 400 if a plugin keeps the user where they are."""
    await visit.go_to(body.session_id)
    return shapes.Visit(visit_id=visit.id, session_id=visit.session_id)


@router.post("/visits/{visit_id}/fork", status_code=201)
async def fork_visit(visit: ThisVisit, body: bodies.Fork) -> shapes.Visit:
    """Fork the visit's session, and go to the copy. With `keep`, plugins are told of a rewind."""
    context, source = visit.context, visit.session_id
    title = body.title or await _numbered_title(context, source)
    dropped = _runs_from(await context.stored(source), body.keep)
    move = Move("rewind" if dropped else "fork", source, dropped_runs=dropped)
    await visit.check(move)
    copy = await context.fork(source, body.keep, title)
    await visit.move(replace(move, target=copy.session_id))
    return shapes.Visit(visit_id=visit.id, session_id=visit.session_id)


async def _numbered_title(context: RequestContext, source: str) -> str:
    """A title that tells a fork from its source, and from the other recent forks of that."""
    title = (await context.session(source)).metadata["title"] or "Untitled"
    numbered = _BRANCH.fullmatch(title)
    stem = numbered[1] if numbered else title[:150].strip()
    others = [_BRANCH.fullmatch(info.metadata["title"]) for info in await context.sessions.list(limit=RECENT_SESSIONS)]
    highest = max((int(other[2]) for other in [numbered, *others] if other and other[1] == stem), default=0)
    return f"{stem} (branch {highest + 1})"


def _runs_from(stored: StoredSession, keep: int | None) -> tuple[str, ...]:
    """The runs that began once the session had `keep` messages, oldest first."""
    if keep is None:
        return ()
    count, found = 0, []
    for run in stored.runs:
        if run.run_id and count >= keep:
            found.append(run.run_id)
        count += sum(not line.aside for line in run.lines())
    return tuple(found)


async def _panel(visit: Visit, name: str) -> Panel:
    await visit.extensions.follow(visit)
    panels = visit.extensions.panels
    if name not in panels:
        raise Refusal(404, f"The agent '{visit.agent.name}' has no panel {name!r:.80}. {suggest(name, panels)}".strip())
    return panels[name]


def _panel_json(panel: Panel, content: list[Json]) -> Json:
    return {name: getattr(panel, name) for name in ("name", "title", "pinned", "searchable")} | {"content": content}


@contextmanager
def _blaming_the_plugin() -> Iterator[None]:
    """The user is told why a plugin's code failed, as in the terminal."""
    try:
        yield
    except (Refusal, ConfigError, JournalError):
        raise
    except SeamlineError as error:
        raise Refusal(409, problem(error)) from error
    except Exception as error:
        log.error("A plugin's command or panel failed: %r", error, exc_info=error)
        raise Refusal(500, problem(error)) from error
