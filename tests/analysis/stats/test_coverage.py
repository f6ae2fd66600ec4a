from benchmarks.coverage import coverage


def test_the_jackknife_covers_about_95_percent_and_more_than_the_bootstrap():
    found = coverage(burned_blocks=9, trials=100, resamples=300)
    for scope in ("within", "held out"):
        assert found[scope, "jackknife"] >= 0.9
        assert found[scope, "jackknife"] > found[scope, "bootstrap"]
