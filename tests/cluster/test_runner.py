import os
import subprocess
import sys
import time

import psutil
import pytest
from distributed import Client, get_worker

from embercube.cluster.bundles import LARGEST, MIN_WINDOW
from embercube.cluster.runner import ClusterError, Runner
from embercube.cluster.task import BUNDLE_SECONDS


@pytest.fixture(scope="module")
def runner():
    with Runner(workers=2, progress=False) as runner:
        yield runner


def blas_threads():
    def count(_):
        from threadpoolctl import threadpool_info

        return {pool["num_threads"] for pool in threadpool_info()}

    return count


def test_a_failing_task_spares_the_others(runner):
    outcomes = {outcome.item: outcome for outcome in runner.map(lambda n: 6 // n, [3, 0, 2], label="")}
    assert (outcomes[3].result(), outcomes[2].result()) == (2, 3)
    assert isinstance(outcomes[0].error, ZeroDivisionError)


def test_items_are_drawn_only_as_the_window_allows(runner):
    drawn = []
    items = (drawn.append(number) or number for number in range(1000))
    ahead = [len(drawn) - done for done, _ in enumerate(runner.map(abs, items, label=""))]
    assert len(ahead) == 1000
    assert max(ahead) <= MIN_WINDOW * (LARGEST + 1)


def test_a_few_slow_items_wait_for_a_free_worker(runner, tmp_path):
    def work(number):
        """The first holds its worker until all the others have run."""
        deadline = time.monotonic() + 30
        while number == 0 and len(list(tmp_path.iterdir())) < 4 and time.monotonic() < deadline:
            time.sleep(0.05)
        time.sleep(BUNDLE_SECONDS)
        (tmp_path / str(number)).touch()

    assert [outcome.item for outcome in runner.map(work, range(5), label="")] == [1, 2, 3, 4, 0]


def test_quick_items_share_tasks_and_each_gets_its_own_outcome(runner):
    outcomes = list(
        runner.map(lambda n: (6 // (n % 7), get_worker().get_current_task()), range(500), label="")
    )
    assert sorted(outcome.item for outcome in outcomes) == list(range(500))
    assert {outcome.item for outcome in outcomes if outcome.error} == set(range(0, 500, 7))
    assert all(outcome.value[0] == 6 // (outcome.item % 7) for outcome in outcomes if outcome.value)
    assert len({outcome.value[1] for outcome in outcomes if outcome.value}) < 250


def test_slow_items_after_quick_ones_do_not_queue_behind_one_another(runner):
    def work(number):
        time.sleep(2.1 * BUNDLE_SECONDS * (number >= 200))
        return get_worker().get_current_task()

    tasks = {outcome.item: outcome.result() for outcome in runner.map(work, range(204), label="")}
    assert len(tasks) == 204
    assert len({tasks[number] for number in range(200, 204)}) == 4


def test_an_item_that_kills_workers_fails_alone():
    with Runner(workers=1, progress=False) as runner:
        outcomes = list(runner.map(lambda n: os._exit(9) if n == 50 else n, range(100), label=""))
    assert sorted(outcome.value for outcome in outcomes if not outcome.error) == [*range(50), *range(51, 100)]
    assert [type(outcome.error) for outcome in outcomes if outcome.error] == [MemoryError]


def test_the_cluster_listens_on_loopback_only_and_leaves_the_environment_alone(runner):
    assert [outcome.value for outcome in runner.map(blas_threads(), [0], label="")] == [{1}]
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = {
        c.laddr.ip
        for p in processes
        if p.status() != "zombie"
        for c in p.net_connections()
        if c.status == "LISTEN"
    }
    assert listening == {"127.0.0.1"}
    assert "MALLOC_TRIM_THRESHOLD_" not in os.environ


def test_no_work_starts_no_cluster(monkeypatch):
    monkeypatch.setattr(Runner, "_connect", lambda self: pytest.fail("started"))
    assert list(Runner(workers=1).map(abs, iter([]), label="")) == []


def test_the_active_client_is_used_with_one_blas_thread_and_left_open():
    import scipy.linalg  # noqa: F401

    before = blas_threads()(0)
    with Client(
        processes=False,
        threads_per_worker=2,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as client:
        with Runner(progress=False) as runner:
            assert runner.client is client
            assert all(outcome.value == {1} for outcome in runner.map(blas_threads(), range(8), label=""))
        assert client.status == "running"
    assert blas_threads()(0) == before


def test_a_refused_worker_stops_the_run():
    def refuse():
        raise ClusterError("another version")

    with (
        Runner(workers=1, progress=False, check=refuse) as runner,
        pytest.raises(ClusterError, match="another"),
    ):
        list(runner.map(abs, [1], label=""))


@pytest.mark.parametrize(
    "options", [{"workers": 0}, {"memory": "4"}, {"memory": "lots"}, {"workers": 2, "scheduler": "x"}]
)
def test_a_bad_size_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Runner(**options)


def test_a_script_without_a_main_guard_runs_once_though_a_worker_restarts(tmp_path):
    script = """
import os, pathlib
from embercube.cluster.runner import Runner
print("started", flush=True)
def die_once(number):
    if not pathlib.Path("died").exists():
        pathlib.Path("died").touch()
        os._exit(9)
    return number + 1
with Runner(workers=1, progress=False) as runner:
    print([outcome.result() for outcome in runner.map(die_once, [1], label="")])
"""
    (tmp_path / "script.py").write_text(script)
    ended = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("started\n[2]\n", "")


def test_the_workers_of_a_shared_cluster_get_their_blas_threads_back():
    def allow_two_threads():
        import numpy  # noqa: F401
        import threadpoolctl

        threadpoolctl.threadpool_limits(2)

    with Client(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        client.run(allow_two_threads)
        with Runner(progress=False) as runner:
            assert [outcome.value for outcome in runner.map(blas_threads(), [0], label="")] == [{1}]
        assert list(client.run(blas_threads(), 0).values()) == [{2}]
