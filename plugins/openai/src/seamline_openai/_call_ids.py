"""The id that each call has on the wire."""

from seamline import Call
from seamline_http import as_object
from seamline_openai._shapes import as_text

_SHORTEST_ID = 9  # a shorter one is a counter, such as call_0, which starts again in each reply and says nothing


class CallIds:
    """One conversation's ids, given out in its order.

    A server's own id goes back to the model that made it, since signed reasoning may refer to it. Any other call has
    the kernel's id, which every service takes, and so has one whose id the server has used before.
    """

    def __init__(self, *, numbered: bool) -> None:
        self._numbered = numbered
        self._by_call: dict[str, str] = {}
        self._taken: set[str] = set()

    def assign(self, call: Call, name: str, *, own: bool, signed: bool = False) -> str:
        if call.id in self._by_call:
            return self._by_call[call.id]
        chosen = as_text(as_object(call.opaque).get("call_id")) if own else ""
        if not chosen or chosen in self._taken or (len(chosen) < _SHORTEST_ID and not signed):
            chosen = self._next_numbered(name) if self._numbered else call.id
        self._by_call[call.id] = chosen
        self._taken.add(chosen)
        return chosen

    def of(self, call_id: str) -> str:
        """The id that was assigned to a call, for its result."""
        return self._by_call.get(call_id, call_id)

    def _next_numbered(self, name: str) -> str:
        number = len(self._by_call)
        while f"functions.{name}:{number}" in self._taken:
            number += 1
        return f"functions.{name}:{number}"
