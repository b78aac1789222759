"""Notes that are always in the prompt, and an archive to search."""

from seamline_memory._items import Filter, Item, Place
from seamline_memory._memories import Memories
from seamline_memory._plugin import Memory
from seamline_memory._seams import Index, NoteStore

__all__ = ["Filter", "Index", "Item", "Memories", "Memory", "NoteStore", "Place"]
