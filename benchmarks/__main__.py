"""Run every benchmark, or those named, and print the table of docs/benchmarks.md."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import scratch

files = sorted(Path(__file__).parent.glob("[!_]*.py"))
names = sys.argv[1:] or [file.stem for file in files if '__name__ == "__main__"' in file.read_text()]
rows = scratch("figures") / "rows.jsonl"
rows.write_text("")
failed = [name for name in names if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode]
print("\n| What | Figure | Target | Detail |\n|---|---|---|---|")
for line in rows.read_text().splitlines():
    print("| " + " | ".join(json.loads(line)) + " |")
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
