"""The interface of a journal, the one in memory, and what needs nothing but a journal."""
