"""One run of N tool calls (200 by default), each with a 200-byte result, after a warm-up, in Responses."""

UNIT = "CPU ms a step"
SYSTEMS = ("floor", "seamline")


def measure(client, system, n):
    n = n or 200
    return client(f"{system}/responses", f"steps={n}", steps=n, deltas=1)["run_cpu"] / n * 1e3
