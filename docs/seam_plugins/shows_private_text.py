from seamline import Plugin, hookimpl


class Customer(Plugin):
    """Put the customer's address in the prompt, and have `fetch` guard it."""

    @hookimpl
    def instructions(self):
        return "The customer lives at 1 Example Road."

    @hookimpl(optional=True)
    def shows_private_text(self):
        return True
