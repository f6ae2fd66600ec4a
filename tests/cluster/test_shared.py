"""Workers that come and go, on a cluster whose workers are threads of this process."""

import threading
import time

import pytest
from distributed import Client, LocalCluster, Status, get_worker

from embercube.cluster import shared
from embercube.cluster.runner import ClusterError, Runner
from tests.support.processes import wait_for


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr(shared, "POLL_SECONDS", 0.02)
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def grow(client, workers):
    client.cluster.scale(workers)
    client.wait_for_workers(workers)


def where(_):
    time.sleep(0.01)
    return get_worker().address


def test_a_run_waits_for_the_first_worker_and_says_so(client, caplog):
    def join_once_asked():
        wait_for(lambda: "has no worker" in caplog.text)
        client.cluster.scale(1)

    threading.Thread(target=join_once_asked, daemon=True).start()
    with Runner(scheduler=client, progress=False) as runner:
        assert [outcome.result() for outcome in runner.map(abs, [-1], label="")] == [1]


def test_a_late_worker_is_used_only_if_it_passes_the_checks(client, caplog, tmp_path):
    (seen := tmp_path / "seen").touch()
    grow(client, 1)
    with Runner(scheduler=client, progress=False) as runner:
        runner.require_of_workers(lambda: seen.stat() and None, ClusterError)
        grow(client, 2)
        fit = set(client.nthreads())
        assert {outcome.result() for outcome in runner.map(where, range(30), label="")} == fit
        seen.unlink()
        grow(client, 3)
        assert {outcome.result() for outcome in runner.map(where, range(30), label="")} == fit
        (unfit,) = client.nthreads().keys() - fit
        assert caplog.text.count(f"Worker {unfit} cannot take this job") == 1
        client.retire_workers(list(fit))
        with pytest.raises(ClusterError, match="seen"):
            list(runner.map(where, [0], label=""))


@pytest.mark.parametrize("killed", [False, True])
def test_a_full_worker_takes_tasks_and_gets_its_setting_back(client, killed):
    grow(client, 1)
    (worker,) = client.cluster.workers.values()
    with Client(client.scheduler.address, set_as_default=False) as own:
        with Runner(scheduler=own, progress=False) as runner:
            assert runner.slots == 1
            worker.monitor.get_process_memory = lambda: int(0.9 * worker.memory_manager.memory_limit)
            assert len(list(runner.map(where, range(30), label=""))) == 30
            if killed:
                own.close()
                wait_for(lambda: worker.memory_manager.memory_pause_fraction)
        assert worker.memory_manager.memory_pause_fraction == 0.8
    wait_for(lambda: worker.status == Status.paused)
