"""The reference descriptor, a region and a fire season, wherever they are used."""

import datetime
from itertools import permutations

import numpy as np
import pytest

from embercube.analysis.protocol.sample import Features
from embercube.analysis.stats.geo import Regions, cartesian
from embercube.cube.errors import InputError
from tests.support.samples import ONLY_A, A, B, evaluate, far_apart, fire_table, one

COLUMNS = {"deep": ["d"], "cover": ["c"], "bands": ["a", "b"], "both": ["a", "b", "c"], "S2": ["x", "y", "z"]}


@pytest.mark.parametrize(
    ("names", "expected"),
    [("deep bands S2", "S2"), ("deep cover bands both", "bands"), ("deep cover", "cover"), ("deep", "deep")],
)
def test_the_reference_does_not_depend_on_the_order_of_descriptors(names, expected):
    for order in permutations(names.split()):
        features = Features({name: COLUMNS[name] for name in order}, {"c": ()}, embeddings=["deep"])
        assert features.reference() == expected


def test_an_embedding_listed_first_gets_its_placebo_gain_over_the_reference():
    tables, features = far_apart(1, rows=400), Features({"deep": A, "plain": B}, embeddings=["deep"])
    for asked, expected in ((None, ["deep", "plain"]), ("DEEP", ["plain", "deep"])):
        gains = evaluate(tables, "placebo", features, placebos=19, reference=asked)["placebo_differences"]
        assert one(gains)[["descriptor", "reference"]].tolist() == expected
    with pytest.raises(InputError, match=r"evaluate.reference: .* Did you mean 'plain'"):
        evaluate(tables, "within", features, reference="plan")


def test_region_names_match_in_any_letter_case_and_distance_decides_without_one():
    centres = cartesian(np.array([0, 9, 0.1, 0.2, 9.1]), np.zeros(5))
    regions = Regions(centres, ["Attica", " attica", "Evia", None, None], 50)
    assert regions.around(0).tolist() == [True, True, False, True, False]
    assert regions.around(3).tolist() == [True, False, True, True, False]


@pytest.mark.parametrize(("days", "forecast"), [(3, False), (60, False), (61, True)])
def test_no_fire_is_forecast_from_one_that_started_in_the_60_days_before(days, forecast):
    tables = {name: fire_table(name, lon, rows=200) for name, lon in (("near", 0.3), ("far", 9), ("late", 0))}
    first = datetime.date(2020, 12, 30)
    facts = {name: {"date": first + datetime.timedelta(days * (name == "late"))} for name in tables}
    results = evaluate(tables, "forecast", ONLY_A, facts=facts)
    assert set(results["forecast"]["training"]) == (
        {"nearby", "remote", "pooled", "reverse"} if forecast else set()
    )
    assert results["skipped"]["reason"].str.contains("60 days before").any() != forecast
