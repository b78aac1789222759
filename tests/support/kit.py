"""Short ways to write plugins and to look at runs in tests."""

import functools
import inspect

from seamline import Plugin, hookimpl


def plugin(name="Probe", *, inherit=False, **hooks):
    """A plugin whose hooks are the given functions, written without `self`."""

    def method(function):
        @functools.wraps(function)
        def call(self, **arguments):
            return function(**arguments)

        own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        call.__signature__ = inspect.Signature([own, *inspect.signature(function).parameters.values()])
        return hookimpl(inherit=inherit)(call)

    return type(name, (Plugin,), {"__module__": __name__, **{seam: method(f) for seam, f in hooks.items()}})()


def results(request_or_result):
    return [message.result for message in request_or_result.messages if message.result]


def texts(request_or_result):
    return [message.text for message in request_or_result.messages]


def approve(result):
    return dict.fromkeys((question.id for question in result.questions), True)


async def entries(agent, result, kind=object, tenant=""):
    async with agent:
        return [e for e in await (await agent.journal()).read(tenant, result.session_id) if isinstance(e, kind)]


async def drain(stream):
    return [event async for event in stream]
