"""Run the Slurm recipe of docs/clusters.md on a simulated study, while jobs come and go.

`make slurm-check` runs this in namespaces of its own, where loopback is the only network and no process
outlives it. A failed check keeps its folder, with every log.
"""

import os
import shlex
import shutil
import tempfile
from pathlib import Path

import embercube as ec
from tests.slurm.one_node import PARTITION, jobs, one_node_slurm, slurm
from tests.support import manual, raster_study
from tests.support.outputs import differences, visible
from tests.support.processes import started, wait_for
from tests.support.servers.files import FileServer

FIRES = {
    f"fire-{n}": (
        raster_study.X + 1500 * (n % 5),
        raster_study.Y + 1500 * (n // 5),
        400,
        f"{2005 + 2 * n}-07-01",
    )
    for n in range(10)
}
SLOW_SECONDS = 1.5
"""Added to each request, so that the build lasts through all the faults."""


def write_study(server):
    """Write a study whose rasters, one per year, come from the server."""
    text = raster_study.STUDY.replace('"noise.tif"', f'"{server.url}/{{year}}.tif"')
    text = text.replace("[evaluate]", '[evaluate]\nonly = ["within", "transfer"]')
    study = raster_study.write_study(server.folder, FIRES, text)
    for *_, date in FIRES.values():
        os.link(server.folder / "noise.tif", server.folder / f"{int(date[:4]) - 1}.tif")
    return study


def recipe(out):
    """Return the page's recipe, with jobs of one core and this check's output folder."""
    (code,) = (block for block in manual.blocks(manual.ROOT / "docs/clusters.md", "py") if "SLURM" in block)
    changes = {'cores=16, processes=16, memory="40GB"': 'cores=1, processes=1, memory="2GB"'}
    for old, new in (changes | {"/scratch/study": str(out)}).items():
        assert old in code, f"the recipe no longer holds {old}"
        code = code.replace(old, new)
    return code


def submit_without(out, job):
    """Submit another of a job, to which the output folder looks empty."""
    *header, worker = slurm("scontrol", "write", "batch_script", job, "-").strip().splitlines()
    hidden = f"mount -t tmpfs none {out} && {worker.replace('--name ', '--name apart-')}"
    slurm(
        "sbatch", input="\n".join([*header, f"unshare --mount sh -c {shlex.quote(hidden)}\n"]), cwd=out.parent
    )


def disturb(run, log, out, server):
    """Start, cancel and add jobs while the run builds its cubes."""

    def until(condition, what):
        wait_for(lambda: condition() or run.poll() is not None)
        assert run.poll() is None, f"the run ended too early:\n{log.read_text()}"
        print(what, flush=True)

    def tiles():
        return len(list(out.glob("cubes/*/noise/done/*/?.?")))

    def until_more_tiles(what):
        before = tiles()
        until(lambda: tiles() > before, what)

    until(lambda: "has no worker" in log.read_text(), "The run waits for its first worker.")
    first, second, third, never = jobs()
    slurm("scontrol", "hold", f"{second},{third},{never}")
    slurm("scontrol", "update", f"PartitionName={PARTITION}", "State=UP")
    until(lambda: any(out.glob("cubes/*")), "The first job's worker has joined.")
    server.latency = SLOW_SECONDS
    until_more_tiles("It has stored a tile.")
    slurm("scancel", first)
    until(lambda: log.read_text().count("has no worker") == 2, "Its job is cancelled, and the run waits.")
    slurm("scontrol", "release", second)
    until_more_tiles("A late worker has stored a tile.")
    submit_without(out, never)
    slurm("scontrol", "release", third)
    until(lambda: "cannot see the output" in log.read_text(), "One that cannot see the output is left out.")
    joined = log.with_name(f"slurm-{third}.out")
    until(lambda: joined.exists() and "Registered to" in joined.read_text(), "Another has joined.")
    assert len(list(out.glob("cubes/*/zarr.json"))) < len(FIRES), "the build ended before the last fault"
    slurm("scancel", "--signal=KILL", second)
    print("The second job is killed.", flush=True)
    server.latency = 0


def main():
    folder = Path(tempfile.mkdtemp(prefix="embercube-slurm-"))
    folder.chmod(0o755)  # MUNGE requires that every user can reach its socket.
    print(f"Working in {folder}", flush=True)
    inputs, out, log = folder / "inputs", folder / "out", folder / "inputs/run.log"
    with FileServer(inputs) as server:
        study = write_study(server)
        (inputs / "recipe.py").write_text(recipe(out))
        # Without a named interface, Dask looks for the one that leads to the internet.
        (inputs / "dask.yaml").write_text("jobqueue: {slurm: {interface: lo}}")
        with (
            one_node_slurm(folder / "slurm"),
            log.open("w") as file,
            started("recipe", env={"DASK_CONFIG": "dask.yaml"}, cwd=inputs, stdout=file, stderr=file) as run,
        ):
            disturb(run, log, out, server)
            assert run.wait(600) == 0, log.read_text()
            wait_for(lambda: not jobs())
        assert not ec.run(study, folder / "local", progress=False).problems
    assert ec.verify(out) == []
    files = visible(out)
    different = differences(files, visible(folder / "local"))
    assert not different, different
    print(f"All {len(files)} files equal those of an undisturbed local run.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
