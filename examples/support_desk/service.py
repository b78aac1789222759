"""A support service for two shops, their customers and their staff. One agent serves them all."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from pydantic import BaseModel, PositiveInt
from stand_ins import ORDERS, PAYMENTS, TOKENS, Scripted

from seamline import Agent, ConfigError, Run, ToolError, tool
from seamline_budget import Budget, Price
from seamline_mcp import Mcp, Server
from seamline_openai import OpenAI, read_messages
from seamline_postgres import Postgres
from seamline_sessions import Sessions
from seamline_web import AiSdkRequest, Caller, WebApp

MODEL = os.environ.get("SEAMLINE_MODEL", "scripted:small")
WAREHOUSE = os.environ.get("WAREHOUSE_URL")  # an MCP server


@dataclass(frozen=True)
class Plan:
    model: str
    day_usd: float


PLANS = {"acme": Plan(os.environ.get("ACME_MODEL", MODEL), day_usd=50), "globex": Plan(MODEL, day_usd=5)}
PRICES = {"*": Price(input=2, output=10)}  # what the shops are charged, in dollars for a million tokens


@dataclass(frozen=True)
class Customer:
    """What a run acts with. The tools reach no orders but these."""

    account: str
    paid_cents: dict[str, int]  # by order


def customer(tenant: str, user: str) -> Customer:
    return Customer(f"{tenant}/{user}", ORDERS.get((tenant, user), {}))


@tool(effects=["read"], replay="idempotent")
def my_orders(run: Run[Customer]) -> dict[str, str]:
    """List the customer's orders, with the cents paid for each."""
    # A result names its unit, since a model may misread a bare number.
    return {order: f"{cents} cents" for order, cents in run.deps.paid_cents.items()}


@tool(effects=["write"], replay="idempotent", needs_approval=True)
async def refund(run: Run[Customer], order: str, cents: PositiveInt) -> str:
    """Refund all or part of one of the customer's orders."""
    if order not in run.deps.paid_cents:
        raise ToolError(f"The customer has no order {order!r}.")
    ticket = (await run.metadata()).get("ticket", "none")
    # After a crash the call is repeated with the same key, and pays nothing more.
    PAYMENTS.refund(run.idempotency_key, run.deps.account, order, cents, most=run.deps.paid_cents[order])
    return f"Refunded {cents} cents of order {order} to {run.deps.account}. Ticket: {ticket}."


class Pickup(BaseModel):
    day: str
    street: str


@tool(external=True)
def book_pickup(order: str) -> Pickup:
    """Have a return collected. The customer's browser or the carrier's webhook says when and where."""
    raise NotImplementedError  # an external tool never runs here


def warehouse_headers(run: Run) -> dict[str, str]:
    return {"Authorization": "Bearer " + os.environ[f"{run.tenant.upper()}_WAREHOUSE_TOKEN"]}


agent = Agent(
    MODEL,
    name="support",
    instructions=(
        "You help a shop's customer. Amounts are in cents. Staff approve each refund, so just call the tool. "
        "If they deny it, that is final: tell the customer so."
    ),
    tools=[my_orders, refund, book_pickup],
    deps_type=Customer,
    plugins=[
        Postgres(url=os.environ["DATABASE_URL"]) if os.environ.get("DATABASE_URL") else "sqlite",
        OpenAI(api_key=lambda run: os.environ[f"{run.tenant.upper()}_OPENAI_KEY"]),
        Budget(max_day_usd=lambda run: PLANS[run.tenant].day_usd, max_user_day_usd=1, prices=PRICES),
        Mcp(servers={"warehouse": Server(url=WAREHOUSE, headers=warehouse_headers)} if WAREHOUSE else {}),
        "memory",
        "audit",
        Scripted(),
    ],
)


def identify(request: Request) -> Caller:
    token = request.headers.get("authorization", "").removeprefix("Bearer ")
    if token not in TOKENS:
        raise HTTPException(401, "Sign in.")
    tenant, user, staff = TOKENS[token]
    return Caller(tenant, user, staff=staff, model=PLANS[tenant].model)


api = WebApp(agent, identify=identify, deps_for=customer, approvers="staff", allowed_settings={"reasoning": ["low"]})


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with api.lifespan():
        for tenant in PLANS:
            await Sessions(await agent.journal(), tenant, agent=agent).prune(older_than=timedelta(days=90))
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/agent", api)
SignedIn = Annotated[Caller, Depends(identify)]


class Ticket(BaseModel):
    number: str
    user: str
    history: list[dict[str, Any]]  # in OpenAI's format
    message: str


@app.post("/tickets")
async def move_in(caller: SignedIn, ticket: Ticket) -> dict[str, str]:
    """Staff bring a customer's conversation over from the old system."""
    if not caller.staff:
        raise HTTPException(403, "Only staff may bring a ticket over.")
    try:
        result = await agent.run(
            ticket.message,
            history=read_messages(ticket.history),
            tenant=caller.tenant,
            user=ticket.user,
            deps=customer(caller.tenant, ticket.user),
            model=caller.model,
            metadata={"ticket": ticket.number},
        )
    except ConfigError as error:
        raise HTTPException(400, str(error)) from None
    return {"session_id": result.session_id, "run_id": result.run_id, "status": result.status}


class Triage(BaseModel):
    summary: str
    urgency: Literal["low", "high"]


triager = agent.clone(name="triage", instructions="Sum the complaint up.", tools=[], output_type=Triage)


@app.post("/triage")
async def triage(caller: SignedIn, body: AiSdkRequest) -> Response:
    """A typed answer, which `useChat` shows as it grows."""
    deps = customer(caller.tenant, caller.user or "")
    stream = triager.stream(body.prompt(), tenant=caller.tenant, user=caller.user, deps=deps, model=caller.model)
    return body.encoder().response(stream)
