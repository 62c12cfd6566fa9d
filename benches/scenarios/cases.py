"""The command line of a scenario that has named cases, and that fails if one misses its target."""

import argparse
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import BINARY, figure


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    target: str = ""
    met: bool = True


# Takes the binary and a size. Its name and its docstring are shown to the user.
Case = Callable[[Path, int], Iterator[Figure]]


def run_cases(about: str | None, sizes: dict[Case, int]) -> None:
    cases = {case.__name__.replace("_", "-"): case for case in sizes}
    listed = "\n".join(f"  {name:<16}{sizes[case]:>8,}  {summary(case)}" for name, case in cases.items())
    parser = argparse.ArgumentParser(
        description=about, epilog=f"cases and their sizes:\n{listed}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument("--bin", type=Path, default=BINARY)
    parser.add_argument("--size", type=int, help="instead of each case's own, for which its targets are set")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(cases):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")

    missed = []
    for name in args.cases or cases:
        case = cases[name]
        print(f"\n== {name}: {inspect.getdoc(case)}", flush=True)
        if not meets_targets(case(args.bin, args.size or sizes[case])):
            missed.append(name)
    if missed:
        sys.exit(f"\nMISSED: {', '.join(missed)}")


def summary(case: Case) -> str:
    return (inspect.getdoc(case) or "").partition("\n")[0]


def meets_targets(figures: Iterator[Figure]) -> bool:
    met = True
    try:
        for each in figures:
            figure(each.name, each.value, each.target, each.met)
            met = met and each.met
    except SystemExit as broken:  # From `require`. The other cases can still be measured.
        print(broken, flush=True)
        return False
    return met
