"""The probe: L2 logistic regression on features standardised over each fit's own training rows."""

import numpy as np

from embercube.analysis.models.batch import moments, solve_batch
from embercube.analysis.models.linear import LinearFits
from embercube.analysis.models.loss import signed_design
from embercube.analysis.models.newton import newton

# A fit has converged when its squared Newton decrement, about twice the loss left to gain, is below this
# for every 50 rows of its rarer class.
TOLERANCE = 1e-6
_FITS_AT_ONCE = 128


def fit_logistic(
    x: np.ndarray,
    y: np.ndarray,
    train: np.ndarray | None = None,
    *,
    c: float | np.ndarray = 1.0,
    groups: np.ndarray | None = None,
    class_weight: tuple[float, float] | np.ndarray | None = None,
    precise: bool = False,
) -> LinearFits:
    """Fit one model per row of `train`, each as `StandardScaler` and `LogisticRegression(C=c)` would.

    Parameters
    ----------
    x, y
        Finite (rows, features) values, and whether each row burned.
    train
        A (fits, rows) mask, or sample weights. By default, one fit on every row.
    c
        Inverse strength of the penalty, for all fits or for each. The intercept is not penalised.
    groups
        A label per row. It only affects speed: runs of equal labels should enter or leave fits together.
    class_weight
        Factors on the loss of controls and of burned rows, for all fits or as (fits, 2).
    precise
        Solve each fit alone in float64, to rounding error.
    """
    y = np.ascontiguousarray(y, dtype=bool)
    x = np.require(x, np.float32 if x.dtype == np.float32 else float, ["C", "W", "E"])
    train = np.ones((1, len(y)), dtype=bool) if train is None else np.atleast_2d(train)
    if not len(x) == len(y) == train.shape[1]:
        raise ValueError(
            f"There are {len(x)} rows, {len(y)} labels and {train.shape[1]} weights for each fit."
        )
    loss_weight = train
    if class_weight is not None:
        loss_weight = train * np.atleast_2d(class_weight)[:, y.astype(int)]
    strengths = np.broadcast_to(np.asarray(c, dtype=float), len(train))

    fits = LinearFits.blank(len(train), x.shape[1])
    ones, total = _row_sums(loss_weight.compress(y, axis=1)), _row_sums(loss_weight)
    fittable = (ones > 0) & (total > ones * (1 + 1e-12))
    fits.log_odds[fittable] = np.log(ones[fittable] / (total - ones)[fittable])

    # Fits on under 30 % of the rows are solved separately.
    rows = _row_sums(train if train.dtype == bool else train > 0)
    together = np.flatnonzero(fittable & (rows >= 0.3 * len(y)) & (rows > 4 * x.shape[1]))
    # A strong penalty shrinks the scores, and with them the error that their order can bear.
    size = np.maximum(total / np.maximum(rows, 1), np.minimum(ones, total - ones) / 50)
    tolerance = (1e-14 if precise else TOLERANCE) * size * np.minimum(1, strengths * 100)
    with np.errstate(all="ignore"):
        if len(together) and not precise:
            _fit_together(fits, together, x, y, train, loss_weight, strengths, tolerance, groups)
        for k in np.flatnonzero(fittable & ~fits.converged).tolist():
            own = np.flatnonzero(train[k])
            if not precise and 0.3 * len(y) > len(own) > max(32 * x.shape[1], 4000):
                factors = None if class_weight is None else np.broadcast_to(class_weight, (len(train), 2))[k]
                fits.put(k, fit_logistic(x[own], y[own], train[k, own], c=strengths[k], class_weight=factors))
            else:
                _fit_alone(
                    fits, k, x[own], y[own], train[k, own], loss_weight[k, own], strengths[k], tolerance[k]
                )
    return fits


def _row_sums(weight: np.ndarray) -> np.ndarray:
    if weight.dtype == bool:
        return np.array([np.count_nonzero(row) for row in weight], dtype=float)
    return weight.sum(axis=1, dtype=float)


def _fit_together(
    fits: LinearFits,
    which: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    train: np.ndarray,
    loss_weight: np.ndarray,
    strengths: np.ndarray,
    tolerance: np.ndarray,
    groups: np.ndarray | None,
) -> None:
    """Solve in one common scaling, where a fit's own standardisation is just a diagonal penalty."""
    subset = x[:: max(1, len(x) // 512)].astype(float)
    centre, unit = subset.mean(axis=0).astype(x.dtype), subset.std(axis=0)
    for column in np.flatnonzero((subset == subset[0]).all(axis=0)):
        centre[column], unit[column] = subset[0, column], x[:, column].std(dtype=float)
    unit[~(unit > 0)] = 1
    design = np.empty((len(x), x.shape[1] + 1), np.float32)
    signed_design(x, y, centre, (1 / unit).astype(np.float32), design)

    for part in np.array_split(which, -(-len(which) // _FITS_AT_ONCE)):
        mean, square = moments(design, train[part])
        variance = square - mean**2
        # Float32 cannot resolve a feature that barely varies in this scaling, unless it does not vary at all.
        flat = ~(variance > 1e-3 * np.maximum(square, 1))
        sound = np.ones(len(part), dtype=bool)
        for column in np.flatnonzero(flat.any(axis=0)):
            values = np.ascontiguousarray(x[:, column])
            if values.min() < values.max():
                for k in np.flatnonzero(flat[:, column] & sound):
                    sound[k] = np.ptp(values[train[part[k]] > 0]) == 0
        variance[flat] = 1
        fits.mean[part] = centre + unit * mean
        fits.scale[part] = np.where(flat, 1, unit * np.sqrt(variance))

        if not len(chosen := np.flatnonzero(sound)):
            continue
        solved, c = part[chosen], strengths[part[chosen]]
        penalty = np.hstack([variance[chosen] / c[:, None], np.zeros((len(c), 1))])
        beta, converged = solve_batch(design, loss_weight[solved], penalty, c, tolerance[solved], groups)
        weights = np.where(flat[chosen], 0, beta[:, :-1] / unit)
        offset = (beta[:, :-1] * mean[chosen] * flat[chosen]).sum(axis=1)
        fits.weights[solved], fits.converged[solved] = weights, converged
        fits.intercept[solved] = beta[:, -1] + offset - weights @ centre


def _fit_alone(
    fits: LinearFits,
    k: int,
    x: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    loss_weight: np.ndarray,
    c: float,
    tolerance: float,
) -> None:
    """Solve one fit in its own scaling: in float32 where that converges, else in float64."""
    share = weight / weight.sum()
    centred = np.subtract(x, x[0], dtype=float)
    shift = share @ centred
    centred -= shift
    scale = np.sqrt(share @ np.square(centred))
    flat = scale == 0
    scale[flat] = 1
    penalty = np.append(np.full(len(scale), 1 / c), 0)
    single_will_do = c * loss_weight.sum() < 1e5 and tolerance > 1e-9
    for dtype in (np.float32, np.float64) if single_will_do else (np.float64,):
        design = np.empty((len(x), len(penalty)), dtype)
        signed_design(centred, y, np.zeros_like(scale), (1 / scale).astype(dtype), design)
        beta, converged = newton(design, loss_weight, penalty, tolerance)
        if converged:
            break
    fits.mean[k], fits.scale[k] = x[0] + shift, scale
    fits.weights[k] = np.where(flat, 0, beta[:-1] / scale)
    fits.intercept[k] = beta[-1] - fits.weights[k] @ fits.mean[k]
    fits.converged[k] = converged
