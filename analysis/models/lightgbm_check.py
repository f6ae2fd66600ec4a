"""Find out before any long work whether LightGBM can run here."""

from embercube.cube.errors import InputError


def require_lightgbm() -> None:
    try:
        import lightgbm  # noqa: F401
    except (ImportError, OSError) as error:
        raise InputError(
            f"LightGBM cannot be loaded ({str(error).partition(chr(10))[0][:200]}). It needs OpenMP: run "
            "`brew install libomp` on macOS, or install libgomp on Linux."
        ) from None
