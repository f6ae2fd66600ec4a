"""Run every benchmark, or those named, and print the tables of docs/benchmarks.md."""

import argparse
import os
import subprocess
import sys
import time

from benchmarks.page import HEADING, PAGE, names, with_table


def measure(name):
    """Run a benchmark in a process of its own. Return its rows, or None if it fails."""
    if hasattr(os, "sync"):
        os.sync()  # so that the last one's writes do not slow it
    print(f"\n{name}\n", *HEADING, sep="\n", flush=True)
    rows, start = [], time.monotonic()
    command = [sys.executable, "-X", "utf8", "-m", f"benchmarks.{name}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            rows += [line.rstrip()] * line.startswith("|")
    print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return None if process.returncode else rows


known = names(PAGE.read_text("utf-8"))
parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
parser.add_argument("--write", action="store_true", help="put the tables into the page")
asked = parser.parse_args()
if unknown := set(asked.names) - set(known):
    parser.error(f"there is no benchmark {unknown.pop()}; choose from {', '.join(known)}")
failed = []
for name in asked.names or known:
    if (rows := measure(name)) is None:
        failed.append(name)
    elif asked.write:
        PAGE.write_text(with_table(PAGE.read_text("utf-8"), name, rows), "utf-8")
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
