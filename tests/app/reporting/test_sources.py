"""The report of the demo's services, written by Dask workers to an object store."""

import embercube as ec
from embercube.demo import study as demo
from embercube.runs.output import Output
from tests.support.servers.s3 import S3Server


def test_credits_scenes_and_embedding_colours_reach_a_bucket(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(demo, "REGIONS", demo.REGIONS[2:3])
    study = ec.load_study(demo.write_demo(tmp_path))
    with S3Server() as s3:
        for name, value in s3.environment(signed=True).items():
            monkeypatch.setenv(name, value)
        out = s3.bucket("reports") + "/study"
        assert ec.run(study, out, only="ablations", workers=1, progress=False).problems == []
        page = (Output.of(out) / "report.html").read().decode()
        assert (Output.of(out) / "figures/ablations.pdf").exists()
    for words in (
        "Does the embedding beat the indices inside a fire?",
        "Contains modified Copernicus Sentinel data",
        "is produced by Google and Google DeepMind.",
        "© ESA WorldCover project 2021",
        "Copernicus WorldDEM-30",
        "arXiv:2506.20380",
        *("Scenes per month", "clear count", "Colours of tessera", "Score from tessera", "shrubs"),
    ):
        assert words in page
    assert capfd.readouterr().err == ""
