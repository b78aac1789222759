"""Measure Seamline beside its peers, and rewrite the figures in docs/performance.md and README.md. Linux only.

  tests/benchmarks/run.py                                      all that the page shows
  tests/benchmarks/run.py cold steps-200                       those rows alone
  tests/benchmarks/run.py --peers lovia avo                    without the slower peers
  tests/benchmarks/run.py steps-50 --systems seamline lovia    only prints

The page describes the method. The system httpx-loop, a bare hand-written client, is there for --systems, and so are
the scenarios help, responses_steps-N, responses_deltas-N, messages_steps-N and messages_deltas-N.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import report
from environments import PEERS, SYSTEMS, environment, version
from scenarios import KINDS, MiscountError, Sample
from wire import serving

SHORTEST_CAP, LONGEST_CAP, MARGIN = 12, 25, 1.1  # seconds of CPU; between them, a margin over the best peer so far
ALLOWANCE, BEST_ALLOWANCE = 3, 25  # a system gets no more samples of a scenario once they have taken so many seconds


def compare(scenario, systems, server, rounds):
    """Each system's medians. One that is `over` its cap has lower bounds."""
    kind, _, size = scenario.partition("-")
    taken = {system: [] for system in systems}
    spent, typical, over = dict.fromkeys(systems, 0), {}, set()
    for system in list(systems) * rounds:
        best = min((typical[peer] for peer in PEERS if peer in typical), default=LONGEST_CAP)
        contends = system not in PEERS or typical.get(system, 0) <= best * MARGIN
        if system in over or spent[system] > (BEST_ALLOWANCE if contends else ALLOWANCE):
            continue
        cap = LONGEST_CAP if taken[system] else min(max(SHORTEST_CAP, best * MARGIN), LONGEST_CAP)
        with tempfile.TemporaryDirectory() as folder:
            sample = Sample(system, server, Path(folder), cap if system in PEERS else 0)
            try:
                taken[system].append(KINDS[kind][0](sample, int(size or 0)))
            except (MiscountError, subprocess.TimeoutExpired) as error:
                if system not in PEERS:
                    sys.exit(f"{scenario} failed for {system}: {error}")
                print(f"{scenario} failed for {system}: {error}", file=sys.stderr)
                spent[system] = math.inf
                continue
        spent[system] += sample.process_cpu
        if sample.over:
            over.add(system)
            del taken[system][:-1]
        elif not sample.failed:
            typical[system] = sample.cpu
    return {system: summary(samples) | {"over": system in over} for system, samples in taken.items()}


def summary(samples):
    if not samples:
        return {"error": True}
    merged = {name: (max if name == "failed" else median)(sample[name] for sample in samples) for name in samples[0]}
    return {name: round(value, 3) for name, value in merged.items()} | {"samples": len(samples)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenarios", nargs="*", default=report.SCENARIOS, help=", ".join(report.SCENARIOS))
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS), help="lovia must be one")
    parser.add_argument("--systems", nargs="+", choices=list(SYSTEMS), help="measure these, and write nothing")
    parser.add_argument(
        "--samples", type=int, default=5, help="the most for each system; cold and help take thrice that"
    )
    arguments = parser.parse_args()
    if "lovia" not in arguments.peers:
        parser.error("--peers must include lovia, the only one that can do every row.")
    chosen = arguments.systems or ["seamline", "default-preset", *arguments.peers]
    plan = {}
    for scenario in arguments.scenarios:
        kind, _, size = scenario.partition("-")
        if kind not in KINDS or not (size.isdigit() and int(size) if kind not in ("cold", "help") else not size):
            parser.error(f"There is no scenario '{scenario}'. Write one like these: {', '.join(report.SCENARIOS)}.")
        plan[scenario] = [system for system in KINDS[kind][1] if system in chosen or system not in SYSTEMS]
    if arguments.samples < 1:
        parser.error("--samples must be at least 1.")
    installed = [system for system in SYSTEMS if any(system in systems for systems in plan.values())]
    for system in installed:
        environment(system)
    with serving() as server:
        for scenario, systems in plan.items():
            figures = compare(scenario, systems, server, arguments.samples * (3 if scenario in ("cold", "help") else 1))
            print(scenario, *(f"  {system:<16}{found}" for system, found in figures.items()), sep="\n", flush=True)
            if not arguments.systems and scenario in report.SCENARIOS:
                report.update(scenario, figures, {system: version(system) for system in systems if system in PEERS})


if __name__ == "__main__":
    main()
