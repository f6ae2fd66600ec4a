"""Each fault strikes a real process mid-build. The rerun must equal an undisturbed run."""

import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import pandas as pd
import pytest
from moto.server import ThreadedMotoServer

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.runs.output import Output
from embercube.zarr_store import lock
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.location import Location
from tests.support import raster_study as simulated
from tests.support.processes import alive, dask_cluster, embercube, started, wait_for
from tests.support.servers.files import FileServer
from tests.support.servers.s3 import S3Server

FIRES = {f"fire-{n}": (simulated.X + 1200 * n, simulated.Y, 500, f"{2010 + 2 * n}-07-01") for n in range(4)}
ONLY = "within,transfer"
CLUSTER = ("--memory", "2GB")
"""A memory limit asks for worker processes, however small the study."""
IMPATIENT = {"EMBERCUBE_RETRIES": "1", "EMBERCUBE_RETRY_WAIT": "0.01"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with FileServer(tmp_path_factory.mktemp("served")) as server:
        yield server


@pytest.fixture(scope="module")
def study(server):
    """A study whose rasters, one per year, come slowly from a server."""
    study = simulated.write_study(
        server.folder, FIRES, simulated.STUDY.replace('"noise.tif"', f'"{server.url}/{{year}}.tif"')
    )
    simulated.edit(study, '"place.tif"', f'"{server.url}/place.tif"')
    for *_, date in FIRES.values():
        os.link(server.folder / "noise.tif", server.folder / f"{int(date[:4]) - 1}.tif")
    return study


@pytest.fixture(scope="module")
def undisturbed(study, server, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    ec.evaluate(study, out=out, only=ONLY, runner=InlineRunner())
    server.latency = 0.03
    return contents(out)


@pytest.fixture(scope="module")
def s3():
    with S3Server() as s3:
        yield s3


@pytest.fixture
def bucket(s3, monkeypatch, request):
    for name, value in s3.environment(signed=True).items():
        monkeypatch.setenv(name, value)
    return s3.bucket(f"out-{abs(hash(request.node.name))}") + "/study"


@pytest.fixture(autouse=True)
def healthy_server(server):
    server.reset()
    server.down = False


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def resumes(study, undisturbed):
    def check(out):
        for name in FIRES:
            with suppress(OSError):  # a cube either does not open, or is whole
                assert Cube.open(Output.of(out).cube(name)).shards == undisturbed["cubes"][name]
        assert not ec.evaluate(study, out=out, only=ONLY, runner=InlineRunner()).problems
        assert ec.verify(out) == []
        assert contents(out) == undisturbed

    return check


def contents(out):
    output = Output.of(out)
    return {
        "cubes": {name: Cube.open(output.cube(name)).shards for name in FIRES},
        "pixels": {name: output.read_parquet(f"pixels.parquet/{name}.parquet").to_csv() for name in FIRES},
        "results": {
            name: output.read_parquet(f"results/{name}.parquet").round(6).to_csv() for name in ONLY.split(",")
        },
    }


def running(study, out, *options, **environment):
    options = options or ("--workers", 1, *CLUSTER)
    return started("embercube", "evaluate", study, "--out", out, "--only", ONLY, *options, env=environment)


def mid_build(out):
    wait_for(
        lambda: any(
            "/noise/c/" in path or "/place/c/" in path for path in (Location.of(out) / "cubes").files()
        )
    )


def workers_of(process):
    return [child for child in alive(process.children()) if "spawn_main" in " ".join(child.cmdline())]


def test_a_killed_worker_costs_nothing(study, out, undisturbed):
    with running(study, out, "--workers", 2, *CLUSTER) as run:
        mid_build(out)
        (out / "pixels.parquet").mkdir()
        (out / "pixels.parquet/.embercube-0.tmp").write_bytes(b"PAR1 cut short")
        workers_of(run)[0].kill()
        _, errors = run.communicate()
    assert run.returncode == 0, errors
    assert "Traceback" not in errors
    assert contents(out) == undisturbed
    assert len(pd.read_parquet(out / "pixels.parquet")) == len(FIRES) * 1200
    assert not list(out.rglob("*.tmp"))


def test_a_killed_client_leaves_no_worker_and_its_lock_does_not_block(study, out, resumes):
    with running(study, out) as run:
        mid_build(out)
        wait_for(lambda: list(out.glob("cubes/*/*/done/*/0.*")))
        children = run.children()
        run.kill()
        wait_for(lambda: not alive(children), 30)
    assert list(out.glob("state/locks/*.json"))
    done = {
        path: path.stat().st_mtime_ns
        for path in out.glob("cubes/*/*/done/*/?.?")
        if "label" not in path.parts
    }
    resumes(out)
    assert done == {path: path.stat().st_mtime_ns for path in done}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_stops_though_requests_hang_and_leaves_no_process(study, out, server, resumes, signal_number):
    with running(study, out) as run:
        mid_build(out)
        server.fail("stall", times=None)
        children = run.children(recursive=True)
        os.killpg(run.pid, signal_number) if signal_number == signal.SIGINT else run.terminate()
        _, errors = run.communicate(timeout=server.stall_seconds / 2)
        server.reset()
        wait_for(lambda: not alive(children), 10)
    assert run.returncode == 1
    assert errors.endswith("run again to resume.\n") and "Traceback" not in errors
    resumes(out)


def test_a_second_run_on_the_same_output_is_refused(study, out, undisturbed):
    with running(study, out) as run:
        mid_build(out)
        run.suspend()
        second = embercube("build", study, "--out", out)
        run.resume()
        run.communicate()
    assert (run.returncode, second.returncode) == (0, 1)
    assert "Another run is writing" in second.stderr
    assert contents(out) == undisturbed


def test_a_lock_from_another_machine_blocks_only_while_it_beats(bucket, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.1)
    folder = Location.of(bucket)
    with lock.lock(folder):
        monkeypatch.setattr(lock, "_machine", lambda: "another machine")
        with pytest.raises(lock.Busy), lock.lock(folder):
            pass
    (folder / "state/locks/dead.json").write(json.dumps({"machine": "gone", "pid": 1}).encode())
    with lock.lock(folder):
        assert "dead.json" not in (folder / "state/locks").files()
    assert not folder.files()


def test_a_full_disk_is_named_and_the_run_resumes(study, out, resumes):
    out.mkdir()
    if (
        not shutil.which("mount")
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=60m", "tmpfs", out]).returncode
    ):
        pytest.skip("this user cannot mount a small disk")
    try:
        with running(study, out) as run:
            mid_build(out)
            with suppress(OSError):
                (out / "filler").write_bytes(bytes(60 << 20))
            _, errors = run.communicate()
        assert run.returncode == 1
        assert "No space left on device" in errors and "Traceback" not in errors
        (out / "filler").unlink()
        resumes(out)
    finally:
        subprocess.run(["umount", "--lazy", out], check=True)


def test_a_source_that_stays_down_fails_the_fires_and_leaves_no_hole(study, out, server, resumes):
    with running(study, out, **IMPATIENT) as run:
        mid_build(out)
        server.down = True
        _, errors = run.communicate()
        server.down = False
    assert run.returncode == 1
    assert server.url in errors and "Traceback" not in errors
    resumes(out)


def test_a_source_that_is_down_for_a_while_costs_nothing(study, out, server, undisturbed):
    with running(study, out) as run:
        mid_build(out)
        server.down = True
        time.sleep(2)
        server.down = False
        _, errors = run.communicate()
    assert run.returncode == 0, errors
    assert contents(out) == undisturbed


@pytest.mark.parametrize("patient", [True, False])
def test_an_object_store_that_goes_down(study, s3, bucket, resumes, patient):
    with running(study, bucket, **({} if patient else IMPATIENT)) as run:
        mid_build(bucket)
        s3.server.stop()
        time.sleep(2) if patient else run.wait()
        s3.server = ThreadedMotoServer("127.0.0.1", int(s3.url.rpartition(":")[2]), verbose=False)
        s3.server.start()
        _, errors = run.communicate()
    assert run.returncode == (0 if patient else 1), errors
    assert "Traceback" not in errors
    resumes(bucket)


def test_a_separate_cluster_writes_to_s3_and_a_lost_scheduler_is_named(
    study, bucket, tmp_path, undisturbed, resumes
):
    with dask_cluster(tmp_path / "cluster") as (address, scheduler):
        whole = embercube(
            "evaluate", study, "--out", f"{bucket}-whole", "--only", ONLY, "--scheduler", address
        )
        assert whole.returncode == 0, whole.stderr
        assert contents(f"{bucket}-whole") == undisturbed
        with running(study, bucket, "--scheduler", address) as run:
            mid_build(bucket)
            scheduler.kill()
            _, errors = run.communicate(timeout=90)
    assert run.returncode == 1
    assert "scheduler is gone" in errors and "Traceback" not in errors
    resumes(bucket)


def test_a_worker_with_another_version_is_refused(study, out, tmp_path):
    preload = ("--preload", "import embercube.version; embercube.version.VERSION = '0.0.1'")
    with dask_cluster(tmp_path / "cluster", 1, worker_options=preload) as (address, _):
        refused = embercube("build", study, "--out", out, "--scheduler", address)
    assert refused.returncode == 1
    assert "embercube version 0.0.1" in refused.stderr
    assert not list(out.glob("cubes/*/*/done/*/?.?"))


def test_inputs_that_workers_cannot_read_are_refused_up_front(tmp_path, bucket):
    study = simulated.write_study(tmp_path / "client")
    blind = (
        "from pathlib import Path\n"
        f"Path.exists = lambda path, seen=Path.exists: {str(study.parent)!r} not in str(path) and seen(path)"
    )
    with dask_cluster(tmp_path / "cluster", 1, worker_options=("--preload", blind)) as (address, _):
        refused = embercube("build", study, "--out", bucket, "--scheduler", address)
    assert refused.returncode == 2
    assert "cannot read" in refused.stderr and "noise.tif" in refused.stderr
    assert not (Location.of(bucket) / "cubes").files()


def test_a_failed_fire_is_reported_at_the_end_with_a_non_zero_exit(tmp_path, out):
    fires = simulated.FIRES | {"far": (simulated.X + 90_000, simulated.Y, 500, "2022-07-01")}
    ended = embercube("evaluate", simulated.write_study(tmp_path / "in", fires), "--out", out, "--only", ONLY)
    assert ended.returncode == 1
    assert "far (inputs): descriptors.place" in ended.stderr.splitlines()[-1]
    assert "SIMULATED" in ended.stdout and "2 simulated fire(s)" in ended.stdout
