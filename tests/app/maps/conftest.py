import pytest

from embercube.analysis.regional import forest
from embercube.analysis.stats import applicability
from embercube.cube.maps import drivers_picture, preview
from embercube.maps import points


@pytest.fixture(scope="module", autouse=True)
def quick(request):
    """Use a smaller forest and sample and draw no pictures, unless the module sets `FULL_SIZE`."""
    with pytest.MonkeyPatch.context() as patch:
        if not getattr(request.module, "FULL_SIZE", False):
            patch.setattr(forest, "TREES", 20)
            patch.setattr(forest, "PIXELS", 2000)
            patch.setattr(points, "LAND_PIXELS", 4000)
            patch.setattr(points, "WINDOWS", 128)
            patch.setattr(applicability, "MOST_ROWS", 2000)
            patch.setattr(preview, "preview", lambda *_: b"")
            patch.setattr(drivers_picture, "drivers_picture", lambda *_: b"")
        yield
