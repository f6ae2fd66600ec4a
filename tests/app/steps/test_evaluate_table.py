import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.errors import InputError
from tests.support.samples import A, far_apart, fold_of_rows, one, reference

TABLE = (
    pd.concat(far_apart(3, rows=400).values(), ignore_index=True).drop(columns=["x", "y", "block"]).round(6)
)
TABLE["date"] = TABLE["fire"].map({"f0": "2020-07-25", "f1": "2021-08-01", "f2": "2022-06-02"})
ONLY = ["within", "forecast"]


def evaluate(table=TABLE, features=None, **options):
    options = {"only": ONLY, "allocations": 2, "runner": InlineRunner()} | options
    return ec.evaluate(table, features or {"a": ["a*"]}, **options)


@pytest.fixture(scope="module")
def clean():
    return evaluate()


def assert_same(first, second):
    assert list(first) == list(second)
    for name in first:
        pd.testing.assert_frame_equal(first[name], second[name], check_exact=True)


def test_blocks_are_5_km_squares_unless_given(clean):
    assert clean["summary"]["blocks"].between(16, 30).all()
    assert evaluate(block_m=2500)["summary"]["blocks"].min() > 60
    named = evaluate(TABLE.assign(block=[f"b{row % 7}" for row in TABLE.index]))
    assert set(named["folds"]["block"]) == {f"b{k}" for k in range(7)}


def test_a_csv_from_a_spreadsheet_gives_the_clean_result(clean, tmp_path):
    table = TABLE.rename(columns={"fire": "Event", "lon": "Longitude", "lat": "LAT", "burned": "Burned"})
    table["Burned"] = table["Burned"].map({0: "No", 1: "yes"})
    table["date"] = pd.to_datetime(table["date"]).dt.strftime("%d/%m/%Y")
    path = tmp_path / "pixels.csv"
    path.write_text(
        "My pixels\n\n" + table.to_csv(sep=";", decimal=",", index=False) + ";;\n", encoding="utf-8-sig"
    )
    assert_same(evaluate(path), clean)


def test_columns_may_have_any_name_and_a_year_serves_as_date(clean):
    table = TABLE.rename(columns={"fire": "a_site", "burned": "a_target", "date": "when"})
    table["when"] = table["when"].str[:4].astype(int)
    assert_same(evaluate(table, columns={"fire": "a_site", "burned": "a_target", "date": "when"}), clean)


def test_classes_are_one_hot_whether_codes_or_words():
    words = TABLE["cover"].map({10: "a", 20: "b", 30: "c", 40: "d"})
    table = TABLE.assign(words=words, worldcover_class=TABLE["cover"]).join(
        pd.get_dummies(words, prefix="is")
    )
    features = {"codes": "cover", "words": "words", "worldcover": "worldcover_*", "dummies": "is_*"}
    aucs = evaluate(table, features, categorical=["cover", "words"])["summary"].groupby("fire")["within_auc"]
    assert (aucs.max() - aucs.min()).max() < 1e-9


def test_results_do_not_depend_on_the_number_of_workers():
    options = {"only": ["within", "bootstrap", "transfer", "adaptation", "rank"], "draws": 2}
    assert_same(evaluate(**options), evaluate(**options, runner=None, workers=2, progress=False))


def test_an_output_folder_holds_this_run_only(tmp_path):
    result = evaluate(out=tmp_path)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "results/within.parquet"), result["within"])
    scores = pd.read_parquet(tmp_path / "results/scores/f1.parquet").query("fold == 2")
    expected = one(result["within"], fire="f1", allocation=0, fold=2)["auc"]
    assert roc_auc_score(scores["burned"], scores["score_a"]) == pytest.approx(expected)
    evaluate(out=tmp_path, only="describe")
    left = {path.name for path in tmp_path.rglob("*") if path.is_file() and "versions" not in path.parts}
    assert "describe.csv" in left and not left & {"within.csv", "f1.parquet", "f1.json", "fire-0"}


def changed(column, row, value):
    table = TABLE.astype({column: object})
    table.loc[row, column] = value
    return table


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE.drop(columns="lat"), {}, "no column 'lat'"),
        (TABLE.iloc[:0], {}, "no rows"),
        (TABLE.assign(burned=0), {}, "'burned' is 0 in every row"),
        (TABLE.assign(burned=TABLE["fire"] == "f0"), {}, "No fire has both.*f0: it has no control rows"),
        (TABLE.assign(a0=np.nan), {}, "'a0' is empty"),
        (TABLE.assign(lon=500_000), {}, "longitude in degrees"),
        (TABLE.assign(fire="all", lon=TABLE["lon"] * 10), {}, "names single events"),
        (TABLE.assign(region=TABLE.index % 2), {}, "both '0' and '1' for fire 'f0'"),
        (TABLE.assign(date="03/04/2021"), {}, "ambiguous"),
        (changed("fire", 7, "F0"), {}, "both 'f0' and 'F0'"),
        (TABLE.replace({"fire": {"f0": "a b", "f1": "a_b"}}), {}, "both 'a b' and 'a_b'"),
        (changed("date", 7, "2023-07-25"), {}, "both 2020-07-25 and 2023-07-25 for fire 'f0'"),
        (changed("burned", 4, 2), {}, "'burned' has '2' in data row 5"),
        (changed("fire", 0, " "), {}, "'fire' has nothing in data row 1"),
        (changed("a2", 9, "high"), {}, "'a2' has 'high' in data row 10"),
        (TABLE, {"features": {"a": ["c0*"]}}, "no column matches 'c0"),
        (TABLE, {"features": {"a": ["a0", "burned"]}}, "include the label"),
        (TABLE, {"features": ["a0"]}, "a name for each set of columns"),
        (TABLE, {"only": ["withn"]}, "Did you mean 'within'"),
        (TABLE, {"fold": 3}, "Did you mean 'folds'"),
        (TABLE, {"folds": 1}, "folds: .* greater than or equal to 2"),
        (TABLE, {"estimator": "forest"}, "scikit-learn classifier"),
    ],
)
def test_bad_input_is_named(table, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(table, **options)


def test_a_name_typed_in_two_ways_is_one_fire_or_region():
    table = TABLE.replace({"fire": {"f0": "Río Frío"}})
    table["region"] = table["fire"].map({"Río Frío": "West", "f1": "WEST", "f2": "East"})
    table.loc[0, "fire"], table.loc[1, "fire"] = "Río\xa0Frío", "Ri\u0301o Fri\u0301o"
    table.loc[2, "region"] = "west"
    result = evaluate(table, only="transfer")
    assert result["summary"]["rows"].tolist() == [400] * 3
    assert one(result["transfer"], target="Río Frío", kind="held_out")["sources"] == 1


@pytest.mark.parametrize("code", [-9999, -32768, -3.4028235e38])
def test_a_rasters_no_data_code_is_a_missing_value(code):
    coded, blank = (evaluate(TABLE.assign(a0=TABLE["a0"].mask(TABLE.index < 9, v))) for v in (code, np.nan))
    assert_same(coded, blank)
    assert "9 rows" in one(coded["skipped"], experiment="all")["reason"]


def test_a_no_data_code_among_values_like_it_is_a_value():
    table = TABLE.assign(a0=(TABLE["a0"] * 5000).mask(TABLE.index < 9, -9999))
    assert evaluate(table)["summary"]["rows"].tolist() == [400] * 3


def test_a_fire_with_one_class_is_listed_and_the_others_are_scored():
    result = evaluate(TABLE.assign(burned=TABLE["burned"] * (TABLE["fire"] != "f1")))
    assert set(result["within"]["fire"]) == {"f0", "f2"}
    assert one(result["skipped"], fire="f1")["reason"] == "it has no burned rows"


def test_every_default_experiment_copes_with_tiny_and_constant_data():
    table = TABLE.iloc[::40].assign(**dict.fromkeys(A[1:], 1.0))
    result = evaluate(table, {"a": "a*", "flat": "a1"}, only=None)
    assert result.problems == []
    assert set(result["transfer"].query("descriptor == 'flat'")["auc"]) == {0.5}


def test_real_embeddings_match_scikit_learn(shared_data):
    table = pd.concat(
        map(pd.read_csv, sorted((shared_data / "alphaearth-points").glob("*.csv"))), ignore_index=True
    )
    table["burned"] = table["dw_label"] == 1  # Trees stand in for a scar.
    table["block"] = (table["longitude"] // 0.1 * 1000 + table["latitude"] // 0.1).astype(int)
    result = evaluate(table, {"alphaearth": "A??"}, columns={"fire": "region"}, only=["within", "transfer"])
    assert result.problems == [] and result["summary"]["held_out_auc"].notna().all()
    columns = [f"A{band:02}" for band in range(64)]
    scored = set(result["within"]["fire"])
    assert len(scored) == 2 and "5 folds need 5" in one(result["skipped"], experiment="within")["reason"]
    for name, rows in table.assign(fire=table["region"]).query("fire in @scored").groupby("fire"):
        test = fold_of_rows(result, rows) == 0
        model = reference().fit(rows[columns][~test], rows["burned"][~test])
        expected = roc_auc_score(rows["burned"][test], model.decision_function(rows[columns][test]))
        assert one(result["within"], fire=name, allocation=0, fold=0)["auc"] == pytest.approx(
            expected, abs=1e-4
        )


def test_a_misspelt_role_is_refused():
    with pytest.raises(InputError, match=r"data row 401: 'Benchmrk' is not a role. Did you mean 'benchmark'"):
        evaluate(TABLE.assign(role=TABLE["fire"].map({"f0": "PAIR", "f1": "Benchmrk"})))


def test_fires_whose_names_are_equal_as_numbers_stay_apart(tmp_path):
    names = {"f0": "2021.1", "f1": "2021.10", "f2": "2021.2"}
    TABLE.assign(fire=TABLE["fire"].map(names)).to_csv(tmp_path / "t.csv", index=False)
    assert evaluate(tmp_path / "t.csv", only="within").fires == list(names.values())
