"""Times cl_bench, Avalanche and a bare PyTorch loop side by side, on the same work. Run it on a quiet machine.

Needs the avalanche extra, and full MNIST and Fashion-MNIST in CL_BENCH_DATA_DIR or the cache folder.
"""

import argparse
import json
import statistics
import sys
from typing import Any

from tabulate import tabulate

from timing.commands import interfaces, overheads
from timing.processes import NO_VIEWS, cl_bench, median, other_side, python
from timing.workloads import CORE, FASHION, LARGE, METHODS, RAW, WORKLOADS

SELF_TIMED = ("online", "scaling", "loading", "survey")
COMMANDS = {"overheads": overheads, "interfaces": interfaces}


def side_by_side(name: str, repeats: int, cifar_npz: str | None) -> dict[str, Any]:
    """The sides take turns, so that a slow spell of the machine falls on all of them."""
    work = WORKLOADS[name]
    sample = [cifar_npz] if cifar_npz and name == "cifar" else []
    overrides = work.overrides() + [word for path in sample for word in ("dataset=npz", f"dataset.path={path}")]
    ours, theirs, bare = [], [], []
    for _ in range(repeats):
        ours.append(cl_bench(*overrides, *NO_VIEWS))
        theirs.append(other_side("with_avalanche", name, *sample))
        if name in CORE | FASHION or name == "cifar":
            bare.append(other_side("with_pytorch", name, *sample))
    row: dict[str, Any] = {"workload": name}
    if work.seeds == 1:
        row |= {"cl_bench s": median(ours), "Avalanche s": median(theirs), "speed-up": median(theirs) / median(ours)}
    processes = median(ours, "process"), median(theirs, "process")
    row |= {
        "process s": processes[0],
        "Avalanche process s": processes[1],
        "process speed-up": processes[1] / processes[0],
    }
    if bare:
        row |= {"bare loop s": median(bare), "over bare": median(ours) / median(bare)}
    row |= {"accuracy %": 100 * median(ours, "accuracy"), "Avalanche %": 100 * median(theirs, "accuracy")}
    print(row, file=sys.stderr, flush=True)
    return row


def passes() -> list[dict[str, Any]]:
    seconds = json.loads(python("-m", "timing.passes").printed)
    rows = [
        {"strategy": name, "training s": whole, "passes s": part, "ratio": whole / part}
        for name, (whole, part) in seconds.items()
    ]
    return sorted(rows, key=lambda row: -row["ratio"])


def main() -> None:
    groups = {
        "core": list(CORE),
        "methods": list(METHODS),
        "fashion": list(FASHION),
        "large": list(LARGE),
        "raw": list(RAW),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    known = ", ".join([*groups, *COMMANDS, "passes", *SELF_TIMED, *WORKLOADS])
    parser.add_argument("parts", nargs="*", default=["core"], help=f"any of {known} (default: core)")
    parser.add_argument("--repeats", type=int, default=1, help="of which the median is shown")
    parser.add_argument("--cifar-npz", help="a sample of CIFAR-10 to use in place of the full set")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(known.split(", ")):
        parser.error(f"{min(unknown)} is not one of {known}")
    for part in arguments.parts:
        if part in SELF_TIMED:
            rows = json.loads(python("-m", f"timing.{part}").printed.splitlines()[-1])
        elif part in COMMANDS:
            rows = COMMANDS[part](arguments.repeats)
        elif part == "passes":
            rows = passes()
        else:
            rows = [side_by_side(name, arguments.repeats, arguments.cifar_npz) for name in groups.get(part, [part])]
        print(f"{part}\n\n{tabulate(rows, 'keys', 'github', floatfmt='.2f')}\n", flush=True)
        if part in groups and len(ratios := [row["speed-up"] for row in rows if "speed-up" in row]) > 1:
            print(f"Geometric mean after imports: {statistics.geometric_mean(ratios):.2f}x\n", flush=True)


if __name__ == "__main__":
    main()
