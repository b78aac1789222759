"""The lowest layer: messages, verdicts, usage and errors. They are plain values, and do no I/O."""
