"""The five questions that open the report, answered from the results."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd
from scipy.special import stdtrit

from embercube.analysis.protocol.means import mean_by
from embercube.maps import verdict as backtest
from embercube.reporting.results import StudyResults, count

FEWEST_FIRES = 3
"""For an interval over fires. A smooth map can hit one or two scars by luck."""
SMALL_LOSS = 0.05
WEAK = 0.55
"""Many fires can put a mean AUC clearly above 0.5 that is of no use."""
RESTORED_WITHIN = 0.02
LEVEL = 0.05
YES, PARTLY, NO, UNSURE, UNTESTED = "Yes", "Partly", "No", "Inconclusive", "Not tested"
BARELY = "Barely above chance"
PATCHES_CAVEAT = (
    " Without cubes the made-up scars are patches of the sample, and that test can pass too often where "
    "the rows are clustered. Build the cubes to confirm a pass."
)
Verdict = tuple[str, str] | None
"""A verdict and the sentence behind it; None if the descriptor has no result."""


@dataclass(frozen=True)
class Answer:
    """A question, its verdict, and the evidence by descriptor. `section` shows the detail."""

    section: str
    question: str
    verdicts: dict[str, list[str]]
    """Each verdict and, where descriptors differ, those that it holds for."""
    note: str
    evidence: dict[str, str] = field(default_factory=dict)


def answers(found: StudyResults) -> list[Answer]:
    return [ask(found) for ask in (_within, _placebo, _elsewhere, _adaptation, _forecast)]


def interval(values: pd.Series) -> tuple[float, float] | None:
    """Return the 95 % t interval of the mean over fires, if there are enough of them."""
    if len(values) < FEWEST_FIRES:
        return None
    half = stdtrit(len(values) - 1, 1 - LEVEL / 2) * values.sem()
    return values.mean() - half, values.mean() + half


def _side(values: pd.Series, of: float) -> int:
    """Return 1 if the interval lies above a value, -1 if below, and otherwise 0."""
    low, high = interval(values) or (of, of)
    return int(low > of) - int(high < of)


def _mean(values: pd.Series, form: str = ".2f") -> str:
    ends = interval(values)
    return f"{values.mean():{form}}" + (f" ({ends[0]:{form}} to {ends[1]:{form}})" if ends else "")


def _answer(
    found: StudyResults, section: str, question: str, judge: Callable[[str], Verdict], note: str, missing: str
) -> Answer:
    judged = {name: judgement for name in found.descriptors if (judgement := judge(name))}
    if not judged:
        return Answer(section, question, {UNTESTED: []}, missing)
    groups: dict[str, list[str]] = {}
    for name, (verdict, _) in judged.items():
        groups.setdefault(verdict, []).append(name)
    verdicts = groups if len(groups) > 1 else {verdict: [] for verdict in groups}
    return Answer(section, question, verdicts, note, {name: text for name, (_, text) in judged.items()})


def _beside_reference(found: StudyResults, name: str, column: str, fires: pd.Index) -> str:
    if not found.embeddings:
        return ""
    other = found.by_fire("summary", column, descriptor=found.reference).reindex(fires)
    return "" if other.isna().any() else f" There {found.reference} scores {other.mean():.2f}."


def _within(found: StudyResults) -> Answer:
    reference = found.reference
    if not found.embeddings:
        return _ranking(found)

    def judge(name: str) -> Verdict:
        own, other = (found.by_fire("summary", "within_auc", descriptor=d) for d in (name, reference))
        gain = (own - other).dropna()
        if gain.empty:
            return None
        side = _side(gain, 0)
        if len(gain) < FEWEST_FIRES:
            ends = gains(found)
            ends = ends[(ends["descriptor"] == name) & (ends["scope"] == "within")].set_index("fire")
            ends = ends.reindex(gain.index)
            side = int((ends["low"] > 0).all()) - int((ends["high"] < 0).all())
        return {1: YES, 0: UNSURE, -1: NO}[side], (
            f"AUC {own[gain.index].mean():.2f} against {other[gain.index].mean():.2f} for {reference}, a "
            f"difference of {_mean(gain, '+.3f')}. "
            f"Ahead in {(gain > 0).sum():,} of {count(len(gain), 'fire')}."
        )

    rival = "the indices" if found.has_indices else f"“{reference}”"
    question = f"Does the embedding beat {rival} inside a fire?"
    return _answer(found, "within", question, judge, _within_note(found), found.why_skipped("within"))


def gains(found: StudyResults) -> pd.DataFrame:
    """Return each descriptor's difference from the reference by fire and scope, with its interval."""
    columns = ["fire", "descriptor", "scope", "difference", "low", "high"]
    if not found.has("bootstrap_differences"):
        return pd.DataFrame(columns=columns)
    turned = found.rows("bootstrap_differences", descriptor=found.reference)
    turned = turned.assign(
        descriptor=turned["reference"],
        difference=-turned["difference"],
        low=-turned["high"],
        high=-turned["low"],
    )
    return pd.concat([found.rows("bootstrap_differences", reference=found.reference), turned])[columns]


def _ranking(found: StudyResults) -> Answer:
    """Without an embedding and something to compare it with, say how the descriptors stand."""
    question = "How well is burned land told from the rest inside a fire?"
    scores = {name: found.by_fire("summary", "within_auc", descriptor=name) for name in found.descriptors}
    table = pd.DataFrame({name: own for name, own in scores.items() if len(own)}).dropna()
    if table.empty:
        return Answer("within", question, {UNTESTED: []}, found.why_skipped("within"))
    means = table.mean().sort_values(ascending=False)
    evidence = {
        str(name): f"AUC {mean:.2f} in the one fire scored."
        if len(table) == 1
        else f"mean AUC {mean:.2f} over {len(table):,} fires, from {table[name].min():.2f} to "
        f"{table[name].max():.2f}."
        for name, mean in means.head(6).items()
    }
    best = {f"AUC {means.iloc[0]:.2f}" + " at best" * (len(means) > 1): [str(means.index[0])]}
    return Answer("within", question, best, _within_note(found), evidence)


def _within_note(found: StudyResults) -> str:
    note = "Trained on some blocks of a fire and scored on its other blocks. Chance here is not 0.5"
    position = found.by_fire("baselines", "within_auc", baseline="coordinates")
    return note + (
        f": position alone scores {position.mean():.2f}." if len(position) else ": see the placebo."
    )


def has_patches(found: StudyResults) -> bool:
    return found.has("placebo") and len(found.rows("placebo", method="patches")) > 0


def _placebo(found: StudyResults) -> Answer:
    loose = has_patches(found)

    def combined(name: str, reference: str | None) -> pd.Series | None:
        rows = found.rows("placebo_combined", descriptor=name, reference=reference)
        return rows.iloc[0] if len(rows) else None

    def judge(name: str) -> Verdict:
        if not found.has("placebo", "placebo_combined") or (test := combined(name, "")) is None:
            return None
        own = found.rows("placebo", descriptor=name)
        text = (
            f"AUC {own['auc'].mean():.2f} on real scars and {own['placebo_auc'].mean():.2f} on made-up ones; "
        )
        text += _p(test["p_value"])
        if test["fires"] < len(own):
            text += f" for the {test['fires']:,} of {len(own):,} fires chosen to share no land"
        elif len(own) > 1:
            text += f" for {len(own):,} fires together"
        text += f" (singly, {(own['p_value'] <= LEVEL).sum():,} at p≤{LEVEL})." if len(own) > 1 else "."
        if found.embeddings and (gain := combined(name, found.reference)) is not None:
            reading = "is larger than on made-up scars" if gain["p_value"] <= LEVEL else "is inconclusive"
            text += f" Its gain over {found.reference} {reading} ({_p(gain['p_value'])})."
        return UNSURE if test["p_value"] > LEVEL else "Perhaps" if loose else YES, text

    note = (
        "Any patch of land differs from its surroundings, so made-up scars set the chance level. The test "
        "misses most smooth signals: a large p is inconclusive, not a verdict against the descriptor."
    )
    note += PATCHES_CAVEAT * loose
    return _answer(found, "placebo", "Does it beat the placebo?", judge, note, found.why_skipped("placebo"))


def _p(value: float) -> str:
    return "p<0.001" if value < 0.001 else f"p={value:.3f}"


def _elsewhere(found: StudyResults) -> Answer:
    def judge(name: str) -> Verdict:
        auc = found.by_fire("summary", "held_out_auc", descriptor=name)
        if auc.empty:
            return None
        loss = found.by_fire("summary", "held_out_loss", descriptor=name)
        text = f"AUC {_mean(auc)} over {count(len(auc), 'fire')}"
        if len(loss):
            text += (
                f", {abs(loss.mean()):.2f} {'below' if loss.mean() >= 0 else 'above'} the within-fire score"
            )
            text += f" in the {len(loss):,} with one" * (len(loss) < len(auc))
        loses = len(loss) > 0 and loss.mean() >= SMALL_LOSS
        if _side(auc, 0.5) > 0 and auc.mean() < WEAK:
            verdict = BARELY
        elif _side(auc, 0.5) > 0:
            verdict = PARTLY if loses else YES if len(loss) else "Above chance"
        else:
            verdict = NO if _side(auc, 0.5) < 0 or (loses and _side(loss, 0) > 0) else UNSURE
        return verdict, f"{text}.{_beside_reference(found, name, 'held_out_auc', auc.index)}{_few(auc)}"

    missing = found.why_skipped("transfer")
    if found.has("summary") and found.rows("summary")["notes"].str.contains("no other region").all():
        missing = "No other region was available, so nothing here shows that a model works elsewhere."
        for name in found.descriptors:
            if len(near := found.by_fire("summary", "neighbour_auc", descriptor=name)):
                missing += f" Trained on neighbouring fires, {name} scores {near.mean():.2f}."
    note = "Trained on other regions only: the fire and all its neighbours are withheld."
    return _answer(found, "scores", "Does it hold in another region?", judge, note, missing)


def _few(values: pd.Series) -> str:
    return " Too few fires to rule out luck." * (len(values) < FEWEST_FIRES)


def _adaptation(found: StudyResults) -> Answer:
    def judge(name: str) -> Verdict:
        if not found.has("adaptation"):
            return None
        within = found.by_fire("summary", "within_auc", descriptor=name)
        steps = []
        for (blocks, training), rows in found.rows("adaptation", descriptor=name).groupby(
            ["blocks", "training"]
        ):
            auc = rows.groupby("fire")["auc"].mean().reindex(within.index).dropna()
            if len(auc):
                goal = within[auc.index].mean()
                steps.append((int(blocks), goal - auc.mean(), training, auc.mean(), goal, len(auc)))
        if not steps:
            return None
        reached = [step for step in steps if step[1] <= RESTORED_WITHIN]
        blocks, _, training, auc, goal, fires = (
            min(reached) if reached else min(steps, key=lambda s: (-s[0], s[1]))
        )
        how = count(blocks, "local block") + (" alone" if training == "local" else " added to other regions")
        text = (
            f"AUC {auc:.3f} with {how if blocks else 'no local block'}, against {goal:.3f} within the fire "
        )
        verdict = (
            f"More than {blocks}" if not reached else count(blocks, "block") if blocks else "None needed"
        )
        return verdict, f"{text}({count(fires, 'fire')}).{_lead_returns(found, name)}"

    note = (
        f"The fewest labelled {found.block_m:,g} m blocks of the new fire that bring the mean AUC "
        f"within {RESTORED_WITHIN} of the within-fire score. Their labels exist only after it has burned."
    )
    missing = found.why_skipped("adaptation" if not found.has("adaptation") else "within")
    return _answer(found, "adaptation", "How many local blocks restore it?", judge, note, missing)


def _lead_returns(found: StudyResults, name: str) -> str:
    """Say from how many blocks on an embedding stays ahead of the reference, both trained on those alone."""
    if not found.embeddings:
        return ""
    own, other = (
        mean_by(found.rows("adaptation", descriptor=descriptor, training="local"), ["blocks", "fire"])
        for descriptor in (name, found.reference)
    )
    gain = (own - other).dropna().groupby(level="blocks").mean()
    if gain.empty:
        return ""
    ahead = gain.index[(gain > 0)[::-1].cummin()[::-1]]
    if ahead.empty:
        return f" Not ahead of {found.reference} with {count(gain.index[-1], 'local block')}."
    return f" Ahead of {found.reference} from {count(ahead[0], 'local block')} on."


def _forecast(found: StudyResults) -> Answer:
    def judge(name: str) -> Verdict:
        auc = found.by_fire("summary", "forecast_auc", descriptor=name)
        if auc.empty:
            return None
        text = f"AUC {_mean(auc)} over {count(len(auc), 'later fire')}."
        text += _beside_reference(found, name, "forecast_auc", auc.index)
        if len(near := found.by_fire("forecast", descriptor=name, training="nearby", gap=True)):
            text += f" From earlier neighbours alone: {near.mean():.2f} ({count(len(near), 'fire')})."
        above = BARELY if auc.mean() < WEAK else "Above chance"
        return {1: above, 0: UNSURE, -1: NO}[_side(auc, 0.5)], text + _few(auc)

    note = (
        "Trained on fires of earlier years only. It ranks land around a fire that did happen, and says "
        "nothing of whether or when one starts."
    )
    if set(found.descriptors) & set(found.undated):
        note += " A raster forecasts only if it was made before the fire, which is not checked."
    tested = ""
    if found.has("backtest"):
        table = found.rows("backtest")
        verdict = backtest.verdict(found.rows("backtest_summary"), table)
        tested = f" Backtest of {table['descriptor'].iloc[0]}: {verdict}"
    missing = found.why_skipped("forecast")
    return _answer(found, "forecast", "Does it forecast?", judge, note + tested, missing + tested)
