"""Runs each `bench_*` function of each module here, and prints a Markdown table.

Arguments choose benchmarks by a part of `module.function`.
"""

import compileall
import importlib
import pkgutil
import sys

import benchmarks
from benchmarks.harness import ROOT, MissingError, Row


def discover():
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if module.name != "__main__":
            members = vars(importlib.import_module(f"benchmarks.{module.name}"))
            for name, function in members.items():
                if name.startswith("bench_"):
                    yield f"{module.name}.{name}", function


def cells(row: Row):
    def figure(value):
        return f"{value:.0f} {row.unit}" if value >= 100 else f"{value:.3g} {row.unit}"

    peer = "" if row.peer_value is None else f"{row.peer}: {figure(row.peer_value)}"
    return row.name, figure(row.value), peer


def main():
    compileall.compile_dir(ROOT / "src", quiet=1)  # as an installed package is
    print("| Measure | olmkit | Beside |\n|---|---|---|")
    for name, function in discover():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        try:
            for row in function():
                print(f"| {' | '.join(cells(row))} |", flush=True)
        except MissingError as missing:
            print(f"skipped {name}: {missing}", file=sys.stderr)


main()
