"""Train a map's model on the pooled samples of some fires."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.models.linear import LinearModel
from embercube.analysis.models.solver import fit_logistic
from embercube.analysis.models.trees import Trees
from embercube.analysis.protocol.pooled_rows import thin
from embercube.analysis.protocol.sample import Features
from embercube.analysis.stats.applicability import Applicability
from embercube.analysis.stats.folds import Folds
from embercube.analysis.stats.metrics import auc
from embercube.analysis.stats.seeds import stream
from embercube.cube.errors import InputError
from embercube.cube.grid import transformer
from embercube.cube.maps.land import REACH_M, BlockFolds
from embercube.cube.sampling.sample import feature_columns
from embercube.maps.models import Model
from embercube.runs.freshness import fingerprint
from embercube.runs.job import Job
from embercube.runs.output import Output
from embercube.runs.recipe import Fire
from embercube.runs.statements import perimeter_credits
from embercube.study.descriptors import parts_of
from embercube.zarr_store.layer import Layer


@dataclass(frozen=True)
class Training:
    """All that a worker needs to train. Nothing in it depends on the fires that do not train.

    Parameters
    ----------
    samples
        Each fire's pixel table and zone, in the order of `facts["fires"]`.
    epsg
        The zone in which blocks are laid out, for the fires that it reaches.
    """

    output: Output
    samples: list[tuple[str, int]]
    layers: dict[str, Layer]
    identities: dict[str, str]
    facts: dict[str, Any]
    epsg: int
    settings: dict[str, Any]
    key: str

    @classmethod
    def of(cls, job: Job, fires: Sequence[Fire], descriptor: str, learner: str, epsg: int) -> "Training":
        """Plan the training on sampled fires that have the descriptor."""
        fires = sorted(fires, key=lambda fire: (fire.date, fire.area.window, fire.area_ha))
        study, names = job.study, parts_of(job.study)[descriptor]
        layers, identities = {n: job.layers[n] for n in names}, {n: job.identities[n] for n in names}
        credits = {job.recipes[fire.slug].found[name].credit for fire in fires for name in names}
        facts = {"descriptor": descriptor, "learner": learner, "simulated": study.simulated}
        facts["credits"] = sorted(credits - {""}) + perimeter_credits(job)
        facts["fires"] = [
            {
                "name": f.name,
                "date": str(f.date),
                "area_ha": round(f.area_ha, 1),
                "bounds": list(f.geometry.bounds),
            }
            for f in fires
        ]
        settings = study.evaluate.model_dump(include={"c", "folds", "max_pooled_rows"})
        settings |= {"seed": study.seed, "block_m": study.labels.block_m}
        samples = [(job.samples[fire.slug].path, fire.area.window.epsg) for fire in fires]
        key = fingerprint([job.samples[fire.slug].key for fire in fires], names, facts, settings, epsg)
        return cls(job.output, samples, layers, identities, facts, epsg, settings, key)

    def run(self, applicability: bool = True) -> Model:
        rng = stream(self.settings["seed"], "map")
        columns = [column for name, layer in self.layers.items() for column in feature_columns(name, layer)]
        values, burned, places = self._rows(columns, rng)
        classes = {
            column: np.unique(values[:, columns.index(column)]).astype(int).tolist()
            for name, layer in self.layers.items()
            for column in feature_columns(name, layer)
            if layer.encoding == "class"
        }
        features = Features({"all": columns}, classes)
        x, names = features.encode("all", values), features.names("all")
        blocks, fold = draw_folds(places, burned, self.settings["block_m"], self.settings["folds"], rng)
        train = fold != np.append(np.unique(fold), -1)[:, None]

        members: list[LinearModel | Trees]
        if self.facts["learner"] == "linear":
            fits = fit_logistic(x, burned, train, c=self.settings["c"])
            members = [fits.model(k, names) for k in range(len(train))]
            importance = np.abs(fits.weights[-1] * fits.scale[-1])
        else:
            trees = [Trees.fit(x[rows], burned[rows], self.settings["seed"]) for rows in train]
            members, importance = list(trees), np.sqrt(trees[-1].booster.feature_importance("gain"))
        scores = [auc(burned[~rows], m.score(x[~rows])) for m, rows in zip(members[:-1], train, strict=False)]
        validation: dict[str, Any] = {
            "rows": len(x),
            "burned": int(burned.sum()),
            "block_m": blocks.side,
            "folds": len(scores),
        }
        if blocks.side == self.settings["block_m"]:
            validation |= {"auc": float(np.mean(scores)), "fold_auc": scores}
        else:
            validation |= {
                "auc": None,
                "note": "the burned pixels lie in one block, so folds use smaller ones",
            }
        area = Applicability.fit(x, fold, importance, rng) if applicability else None
        return Model(
            self.layers,
            self.identities,
            names,
            members,
            blocks,
            area,
            self.facts | {"validation": validation},
        )

    def _rows(self, columns: list[str], rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Return an equal share of each fire's rows: values, whether they burned, and zone, x and y."""
        zones, parts = [self.epsg], []
        for path, epsg in self.samples:
            table = self.output.read_parquet(path, ["x", "y", "burned", *columns])
            table = table.iloc[
                thin(table["burned"].to_numpy(), self.settings["max_pooled_rows"] // len(self.samples), rng)
            ]
            # Fires that overlap must share their blocks, so each takes the first zone that reaches it.
            for zone in [*zones, epsg]:
                x, y = transformer(epsg, zone).transform(table["x"].to_numpy(), table["y"].to_numpy())
                if abs(x - 500_000).max() <= 1.2 * REACH_M and (zone % 100 - epsg % 100 + 10) % 60 <= 20:
                    break
            zones += [zone] * (zone not in zones)
            places = np.column_stack([np.full(len(x), zone), x, y])
            parts.append((table[columns].to_numpy(np.float32), table["burned"].to_numpy(bool), places))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))


def draw_folds(
    places: np.ndarray, burned: np.ndarray, side: float, folds: int, rng: np.random.Generator
) -> tuple[BlockFolds, np.ndarray]:
    """Return the blocks and each row's fold. Few burned blocks give fewer folds; one gives smaller blocks."""
    while side >= 10:
        blocks, block = np.unique((places // [1, side, side]).astype(np.int64), axis=0, return_inverse=True)
        for count in range(folds, 1, -1):
            try:
                fold = Folds.draw(block, burned, count, 1, rng).of_block[0]
            except Unsupported:
                continue
            return BlockFolds(side, np.column_stack([blocks, fold])), fold[block]
        side /= 2
    raise InputError("The training fires have too few burned or control pixels for a model. Add a fire.")
