"""Compare CPU costs within one run: python tests/benchmarks/run.py cold steps-200 deltas-20000

The scenario NAME-N is the file scenarios/NAME.py, which has a `UNIT`, `SYSTEMS` (the baseline first) and
`measure(client, system, n)`. Each sample is a new process, systems take turns, and a figure is a median.
Both systems use this environment, so optional packages that httpx imports when it finds them add to both cold starts.
"""

import argparse
import json
import resource
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent


def client(url, system, plan, *, warm=True, **expected):
    """Run client.py, and check its counts. The result has `run_cpu` and `process_cpu`, in seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, HERE / "client.py", system, url, plan, "warm" * warm]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if not result.items() >= expected.items():
        sys.exit(f"{system} should have done {expected}, but reported {result}.")
    return {**result, "process_cpu": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime}


def compare(scenario, url, samples):
    name, _, size = scenario.partition("-")
    module = runpy.run_path(str(HERE / "scenarios" / f"{name}.py"))
    taken = {system: [] for system in module["SYSTEMS"]}
    for system in list(taken) * samples:
        taken[system].append(module["measure"](partial(client, url), system, int(size or 0)))
    baseline = median(next(iter(taken.values())))
    print(f"{scenario}: {module['UNIT']}")
    for system, values in taken.items():
        spread = f"({min(values):.3g} to {max(values):.3g})"
        print(f"  {system:<10} {median(values):8.3f}  x{median(values) / baseline:.2f}  {spread}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenarios", nargs="+")
    parser.add_argument("--samples", type=int, default=5)
    arguments = parser.parse_args()
    known = sorted(path.stem for path in HERE.glob("scenarios/*.py"))
    for scenario in arguments.scenarios:
        if scenario.partition("-")[0] not in known:
            parser.error(f"There is no scenario '{scenario}'. Choose from: {', '.join(known)}.")
    with subprocess.Popen([sys.executable, HERE / "wire.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        address = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        for scenario in arguments.scenarios:
            compare(scenario, address, arguments.samples)
