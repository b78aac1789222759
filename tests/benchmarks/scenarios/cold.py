"""A new process imports, builds an agent and makes a one-tool run."""

UNIT = "CPU ms for the whole process"
SYSTEMS = ("floor", "seamline")


def measure(client, system, n):
    return client(system, "steps=1", warm=False, steps=1, deltas=1)["process_cpu"] * 1e3
