"""From a float graph and typical inputs to a fixed-point graph, and the measures of what that cost."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgesdk.calibration.recipe import calibrate

__all__ = ["calibrate"]


def __getattr__(name: str) -> Any:
    # Reading a dataset must not cost the import of the compiler.
    if name == "calibrate":
        from edgesdk.calibration.recipe import calibrate

        return calibrate
    raise AttributeError(name)
