"""A durable todo list, and a goal that keeps a run going."""

from seamline_todo._goal import Goal
from seamline_todo._items import Item
from seamline_todo._plan import Plan
from seamline_todo._plugin import Todo

__all__ = ["Goal", "Item", "Plan", "Todo"]
