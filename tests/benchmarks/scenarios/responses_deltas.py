"""One answer of N pieces (20,000 by default), sent in a burst and read as a stream, after a warm-up, in Responses."""

UNIT = "CPU µs a delta"
SYSTEMS = ("floor", "seamline")


def measure(client, system, n):
    n = n or 20_000
    return client(f"{system}/responses", f"deltas={n}", steps=0, deltas=n)["run_cpu"] / n * 1e6
