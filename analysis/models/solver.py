"""The probe: L2 logistic regression on features standardised over each fit's own training rows."""

import numpy as np

from embercube.analysis.models.batch import WideDesign
from embercube.analysis.models.linear import LinearFits
from embercube.analysis.models.matrix import FeatureMatrix
from embercube.analysis.models.narrow import NarrowDesign, is_narrow
from embercube.analysis.models.newton import newton

# A fit has converged when its squared Newton decrement, about twice the loss left to gain, is below this
# for every 50 rows of its rarer class.
TOLERANCE = 1e-6
_FITS_AT_ONCE = 128


def fit_logistic(
    x: np.ndarray | FeatureMatrix,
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
        Finite (rows, features) values or a `FeatureMatrix`, and whether each row burned.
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
    x = FeatureMatrix.of(x)
    precision = np.float32 if x.values.dtype == np.float32 else float
    x = FeatureMatrix(np.require(x.values, precision, ["C", "W", "E"]), x.classes)
    train = np.ones((1, len(y)), dtype=bool) if train is None else np.atleast_2d(train)
    if not len(x) == len(y) == train.shape[1]:
        raise ValueError(
            f"There are {len(x)} rows, {len(y)} labels and {train.shape[1]} weights for each fit."
        )
    loss_weight = train
    if class_weight is not None:
        loss_weight = train * np.atleast_2d(class_weight)[:, y.astype(int)]
    strengths = np.broadcast_to(np.asarray(c, dtype=float), len(train))

    # Successive rows that every fit weighs alike form a run, with one weight for each fit.
    changes = (train[:, 1:] != train[:, :-1]).any(axis=0)
    if class_weight is not None:
        changes |= y[1:] != y[:-1]
    edges = np.concatenate([[0], np.flatnonzero(changes) + 1, [len(y)]])
    run_train, run_loss = (weight.take(edges[:-1], axis=1) for weight in (train, loss_weight))
    sizes = np.diff(edges).astype(float)
    ones, total = run_loss @ np.add.reduceat(y, edges[:-1], dtype=float), run_loss @ sizes
    rows = (run_train > 0) @ sizes

    fits = LinearFits.blank(len(train), x.width)
    fittable = (ones > 0) & (total > ones * (1 + 1e-12))
    fits.log_odds[fittable] = np.log(ones[fittable] / (total - ones)[fittable])
    # With many features, fits on under 30 % of the rows are solved separately.
    narrow, is_large = is_narrow(x), (rows >= 0.3 * len(y)) & (rows > 4 * x.width)
    together = np.flatnonzero(fittable & (narrow | is_large))
    # A strong penalty shrinks the scores, and with them the error that their order can bear.
    size = np.maximum(total / np.maximum(rows, 1), np.minimum(ones, total - ones) / 50)
    tolerance = (1e-14 if precise else _tolerance(x)) * size * np.minimum(1, strengths * 100)
    with np.errstate(all="ignore"):
        if len(together) and not precise:
            design = NarrowDesign(x, y, edges) if narrow else WideDesign(x.encoded(), y, edges, groups)
            for part in np.array_split(together, -(-len(together) // _FITS_AT_ONCE)):
                _fit_together(fits, part, design, run_train, run_loss, strengths, tolerance)
        for k in np.flatnonzero(fittable & ~fits.converged).tolist():
            own = np.flatnonzero(train[k])
            own_x, weight = x.take(own), train[k, own]
            if not precise and 0.3 * len(y) > len(own) > max(32 * x.width, 4000):
                factors = None if class_weight is None else np.broadcast_to(class_weight, (len(train), 2))[k]
                fits.put(k, fit_logistic(own_x, y[own], weight, c=strengths[k], class_weight=factors))
            else:
                own_loss = loss_weight[k, own]
                _fit_alone(fits, k, own_x.encoded(), y[own], weight, own_loss, strengths[k], tolerance[k])
    return fits


def _tolerance(x: FeatureMatrix) -> float:
    narrow = is_narrow(x)
    # The error that is left spreads over all directions, and so moves an AUC less where there are many.
    tolerance = TOLERANCE if narrow else TOLERANCE * max(1, x.width / 8)
    # The loss barely feels a rare one-hot feature, whose class may yet cover much of another fire.
    has_one_hot = len(x.classes) > (1 if narrow else 0)
    return tolerance / 1000 if has_one_hot else tolerance


def _fit_together(
    fits: LinearFits,
    which: np.ndarray,
    design: NarrowDesign | WideDesign,
    train: np.ndarray,
    loss_weight: np.ndarray,
    strengths: np.ndarray,
    tolerance: np.ndarray,
) -> None:
    """Solve in the design's scaling, where a fit's own standardisation is just a diagonal penalty."""
    mean, square = design.moments(train[which])
    variance = square - mean**2
    # Float32 cannot resolve a feature that barely varies in this scaling, unless it does not vary at all.
    flat = ~(variance > 1e-3 * np.maximum(square, 1))
    flat[:, design.classes] = False
    sound = np.ones(len(which), dtype=bool)
    for feature in np.flatnonzero(flat.any(axis=0)).tolist():
        values = design.feature(feature)
        if values.min() < values.max():
            for k in np.flatnonzero(flat[:, feature] & sound):
                sound[k] = np.ptp(values[(train[which[k]] > 0).repeat(np.diff(design.edges))]) == 0
    flat[:, design.classes] = variance[:, design.classes] <= 0
    variance[flat] = 1
    fits.mean[which] = design.centre + design.unit * mean
    fits.scale[which] = np.where(flat, 1, design.unit * np.sqrt(variance))
    if not sound.any():
        return

    which, mean, variance, flat = which[sound], mean[sound], variance[sound], flat[sound]
    penalty = np.hstack([variance / strengths[which, None], np.zeros((len(which), 1))])
    beta, converged = design.solve(loss_weight[which], penalty, strengths[which], tolerance[which])
    weights = np.where(flat, 0, beta[:, :-1] / design.unit)
    offset = (beta[:, :-1] * mean * flat).sum(axis=1)
    fits.weights[which], fits.converged[which] = weights, converged
    fits.intercept[which] = beta[:, -1] + offset - weights @ design.centre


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
        design = np.ones((len(x), len(penalty)), dtype)
        np.multiply(centred, 1 / scale, out=design[:, :-1])
        design *= (y - dtype(0.5))[:, None]
        beta, converged = newton(design, loss_weight, penalty, tolerance)
        if converged:
            break
    fits.mean[k], fits.scale[k] = x[0] + shift, scale
    fits.weights[k] = np.where(flat, 0, beta[:-1] / scale)
    fits.intercept[k] = beta[-1] - fits.weights[k] @ fits.mean[k]
    fits.converged[k] = converged
