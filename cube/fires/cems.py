"""Find the final burned area and the date of a Copernicus EMS Rapid Mapping activation."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

import geopandas as gpd
import pandas as pd

from embercube.cube.errors import InputError, SourceError
from embercube.cube.fires.cems_products import Json, final_burned_area
from embercube.cube.fires.copies import BEGAN, LAYER, Copies, Lookup, look_up
from embercube.cube.fires.entry import FireEntry
from embercube.cube.fires.rows import layer_rows
from embercube.cube.io.paging import NoAnswer, get_json
from embercube.zarr_store.location import Location
from embercube.zarr_store.retries import RequestFailed, RetryPolicy

ROOT = "https://rapidmapping.emergency.copernicus.eu/backend"
DETAIL = "dashboard-api/public-activations"
FIRST_CODE = "EMSR656"
BY_HAND = "Download its vector package from mapping.emergency.copernicus.eu, and set path and date instead."


def _reply(code: str, api: Location, policy: RetryPolicy) -> Json:
    try:
        if api.is_local:
            return json.loads((api / f"{code}.json").read())
        return policy.run(partial(get_json, (api / "").address, {"code": code}))
    except FileNotFoundError as error:
        raise InputError(f"{code}: {error}. Check root.") from None
    except RequestFailed as failure:
        if failure.status in (401, 403):
            raise InputError(
                f"{code} is not open in the Copernicus EMS API, which starts at {FIRST_CODE} (March 2023) "
                f"and withholds restricted activations. {BY_HAND}"
            ) from None
        raise NoAnswer(
            f"{code}: Copernicus EMS did not answer at {api}: {failure}. Try again later."
        ) from None


def _details(code: str, root: Location, policy: RetryPolicy) -> Json:
    found = [result for result in _reply(code, root / DETAIL, policy)["results"] if result["code"] == code]
    if not found:
        raise InputError(f"Copernicus EMS has no activation {code}. Check the code.")
    if "fire" not in found[0]["category"].lower():
        raise InputError(
            f"{code} ({found[0].get('name')}) is of the category {found[0]['category']}, not a wildfire. "
            "Check the code."
        )
    return found[0]


def _burned_areas(code: str, root: Location, policy: RetryPolicy) -> gpd.GeoDataFrame:
    try:
        details = _details(code, root, policy)
        began = str(pd.Timestamp(details["eventTime"]).date()) if details.get("eventTime") else None
        with ThreadPoolExecutor(4) as pool:
            areas = pool.map(partial(final_burned_area, root=root, code=code), details.get("aois") or [])
            frames = list(chain(*areas))
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise SourceError(f"{code}: {root} sent an unexpected reply ({error!r}). {BY_HAND}") from None
    if not frames:
        raise InputError(f"{code} has no delivered product with a burned area (observedEventA). {BY_HAND}")
    return pd.concat(frames).assign(**{BEGAN: began})


def activation_rows(entry: FireEntry, copies: Copies | None = None) -> pd.DataFrame:
    """Return the rows of the final burned area of each area of interest, named after the activation."""
    code, root = str(entry.cems), Location.of(entry.root or ROOT)
    lookup = Lookup(code, "Copernicus EMS", str(root), partial(_burned_areas, code, root), folder="cems")
    frame = look_up(lookup, None if root.is_local else copies)
    if not (date := entry.date or frame[BEGAN].iloc[0]):
        raise InputError(f"{code} gives no time for the event. Set date, such as 2023-07-18.")
    dated = entry.model_copy(update={"date": pd.Timestamp(date).date()})
    layers = frame.groupby(LAYER, sort=False)
    rows = [layer_rows(layer.reset_index(drop=True), dated, str(label), code) for label, layer in layers]
    return pd.concat(rows, ignore_index=True).assign(name=code)
