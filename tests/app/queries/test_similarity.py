import numpy as np
import pytest
import rasterio
import shapely

from embercube import InputError
from embercube.queries.functions import similar, similarity_map
from tests.support.query_cubes import EPSG, LAYERS, X, Y

POINT = (X - 1295, Y + 1305)


def vectors(table, space):
    return table[[f"{space}_{band}" for band in LAYERS[space].bands]].to_numpy(float)


def scored(truth, space, reference):
    values, mean = vectors(truth, space), np.nanmean(vectors(reference, space), axis=0)
    with np.errstate(invalid="ignore"):
        cosines = values @ mean / np.linalg.norm(values, axis=1) / np.linalg.norm(mean)
    table = truth.assign(cosine=cosines).dropna(subset="cosine")
    return table.sort_values("cosine", ascending=False, kind="stable")


def at_point(truth):
    return truth[(truth["x"] == POINT[0]) & (truth["y"] == POINT[1])]


@pytest.mark.parametrize(("space", "k"), [("scaled", 1), ("scaled", 500), ("plain", 500), ("square", 10**6)])
def test_top_k_is_exact_and_holds_each_pixel_once(out, truth, space, k):
    expected = scored(truth, space, at_point(truth)).drop_duplicates(["epsg", "x", "y"])[:k]
    found = similar(out, POINT, crs=EPSG, k=k, space=space, descriptors=space)
    np.testing.assert_allclose(found["similarity"], expected["cosine"], atol=1e-6)
    assert list(found["rank"]) == list(range(1, len(expected) + 1))
    assert not found.duplicated(["x", "y"]).any()
    again = scored(found, space, at_point(truth))
    np.testing.assert_allclose(again["similarity"], again["cosine"], atol=1e-6)


def test_a_polygon_is_its_mean_vector_and_filters_narrow_only_the_search(out, truth):
    circle, box = shapely.Point(X - 2203, Y + 501).buffer(150), (X - 1500, Y + 1000, X - 1000, Y + 4000)
    reference = truth[shapely.contains_xy(circle, truth["x"], truth["y"])].drop_duplicates(["x", "y"])
    searched = truth[(truth["fire"] == "early") & (truth["label"] == 1) & truth["x"].between(box[0], box[2])]
    found = similar(out, circle, k=40, space="scaled", within=box, crs=EPSG, fires="early", label="burned")
    expected = scored(searched, "scaled", reference)[:40]
    np.testing.assert_array_equal(found[["x", "y"]], expected[["x", "y"]])


def test_the_map_holds_every_pixels_cosine(out, truth, tmp_path):
    expected = scored(truth[truth["fire"] == "corner"], "scaled", at_point(truth))
    options = {"crs": EPSG, "space": "scaled", "fires": "corner"}
    found = similarity_map(out, POINT, **options).compute()
    values = found.to_series()
    assert values.count() == len(expected) and found.rio.crs.to_epsg() == EPSG
    np.testing.assert_allclose(
        values[list(zip(expected["y"], expected["x"], strict=True))], expected["cosine"], atol=1e-6
    )
    with rasterio.open(similarity_map(out, POINT, to=tmp_path / "map.tif", **options)[0]) as file:
        np.testing.assert_array_equal(file.read(1), found)
        assert next(file.sample([POINT]))[0] == pytest.approx(1)


def test_a_reference_in_cubes_of_two_years_must_be_named(out):
    point = (X - 1295, Y + 2305)
    with pytest.raises(InputError, match=r"different years: .*early \(2018\)"):
        similar(out, point, crs=EPSG, space="scaled")
    [best] = similar(out, point, crs=EPSG, space="scaled", like_fire="early", k=1).itertuples()
    assert (best.fire, best.x, best.y) == ("early", *point)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "could use scaled or square"),
        ({"space": "cover"}, "two or more bands"),
        ({"space": "square", "like_fire": "east"}, "has a square value at the reference"),
        ({"k": 0}, "k must be a whole number"),
    ],
)
def test_an_unusable_question_is_explained(out, options, message):
    with pytest.raises(InputError, match=message):
        similar(out, POINT, crs=EPSG, **options)
