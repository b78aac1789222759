from seamline import Message, Plugin, Provider, Response, Text, hookimpl


class Parrot(Provider):
    async def complete(self, request, deltas):
        text = request.messages[-1].text
        deltas.text(text)
        return Response(Message("assistant", (Text(text),)))


class Parrots(Plugin):
    """Serve the model `parrot:any`, which repeats what it is told."""

    @hookimpl
    def models(self):
        return {"parrot": Parrot()}
