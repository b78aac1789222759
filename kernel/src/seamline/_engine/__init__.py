"""Executing a run. The guarantees about calls, requests and crashes are kept here. Start with `loop`."""
