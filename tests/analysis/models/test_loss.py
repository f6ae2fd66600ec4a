"""The sums over runs of rows, against the plain formulas."""

from itertools import pairwise

import numpy as np
import pytest

from embercube.analysis.models import batch, loss
from embercube.analysis.models.linear import project

EDGES = np.array([0, 1, 97, 200, 433])
WIDTHS = [2, 7, 16, 17, 49, 129]


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(loss, "CACHED_VALUES", 1)


def weights(rng, fits):
    """Return weights that take each chunk whole, in part or not at all."""
    kind = rng.integers(3, size=(fits, len(EDGES) - 1)).repeat(np.diff(EDGES), axis=1)
    return np.where(kind == 2, rng.integers(3, size=kind.shape) * 0.7, kind == 1)


@pytest.mark.parametrize("fits", [1, 2, 9, 40])
@pytest.mark.parametrize("width", WIDTHS)
def test_gradients_and_moments_are_the_weighted_sums(width, fits):
    rng = np.random.default_rng([width, fits])
    design, weight = rng.normal(size=(EDGES[-1], width)).astype(np.float32), weights(rng, fits)
    stretches = []
    for first, end in pairwise(EDGES):
        own = weight[:, first:end].astype(np.float32)
        stretches.append(loss.Stretch(design[first:end], own, own.any(axis=1)))
    for sharing in (1, 3):
        beta = rng.normal(size=(fits, width)).astype(np.float32)[np.arange(fits) // sharing]
        expected = (weight * (np.tanh(beta @ design.T) - 1)) @ design
        np.testing.assert_allclose(loss.gradients(stretches, np.arange(fits), beta), expected, atol=3e-4)
    weight[:, 0] = 1
    wide = batch.WideDesign(design, rng.random(len(design)) < 0.5, np.arange(len(design) + 1), None)
    x, shares = (design - wide.centre) / wide.unit, weight / weight.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(wide.moments(weight), [shares @ x, shares @ x**2], atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", WIDTHS)
def test_the_hessian_is_the_weighted_product(width, dtype):
    rng = np.random.default_rng(width)
    design, (tanh, weight) = rng.normal(size=(303, width)).astype(dtype), rng.random((2, 303), dtype)
    expected = np.triu(design.T.astype(float) * weight * (1 - tanh**2) @ design)
    np.testing.assert_allclose(loss.hessian(design, tanh, weight), expected, atol=2000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("fits", [1, 3, 4, 13])
@pytest.mark.parametrize("width", WIDTHS)
def test_scores_are_the_product_and_equal_rows_tie(width, fits):
    rng = np.random.default_rng([width, fits])
    x = np.tile(rng.normal(1000, 1, size=(7, width)).astype(np.float32), (49, 1))
    coefficients = rng.normal(size=(fits, width))
    offset = -1000 * coefficients.sum(axis=1)
    scores = project(x, coefficients, offset)
    np.testing.assert_allclose(scores, coefficients @ x.T + offset[:, None], atol=1e-5)
    assert (scores[:, :7] == scores[:, -7:]).all()
    with pytest.raises(ValueError, match=f"has {width} features"):
        project(x[:, 1:], coefficients, offset)
