"""The files that people write: `yaml_files` reads YAML, and `agent_files` edits an agent file.

They are separate modules so that a plugin imports only the parser that it needs.
"""

from seamline_formats._encoding import encode_like

__all__ = ["encode_like"]
