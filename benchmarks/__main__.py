"""Time the product beside its baselines: python -m benchmarks [NAME ...] [--release PATH]

Each other module here has `measure()`, or `measure(release)` if it needs the paper's release.
"""

import argparse
import inspect
import pkgutil
from importlib import import_module
from pathlib import Path

NAMES = [m.name for m in pkgutil.iter_modules([str(Path(__file__).parent)]) if m.name != "__main__"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--release", type=Path, help="a clone or an archive of the paper's release")
    arguments = parser.parse_args()
    print("| Measure | Ours | Baseline | Baseline / ours | Baseline is | Target |\n|---|--:|--:|--:|---|---|")
    for name in arguments.names or NAMES:
        measure = getattr(import_module(f"benchmarks.{name}"), "measure", None)
        if measure is None:
            continue
        needs_release = "release" in inspect.signature(measure).parameters
        if needs_release and not arguments.release:
            print(f"| {name}: skipped without --release | | | | | |")
            continue
        for f in measure(arguments.release) if needs_release else measure():
            ours, baseline = f"{f.ours:.4g} {f.unit}", f"{f.baseline:.4g} {f.unit}"
            ratio = f.baseline / f.ours
            print(f"| {f.name} | {ours} | {baseline} | {ratio:.4g} | {f.against} | {f.target} |", flush=True)


main()
