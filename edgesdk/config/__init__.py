"""The config file: a module for each section, `settings.Config` for the whole, and `loading` to read it."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Union

if TYPE_CHECKING:
    from edgesdk.config.settings import Config

DEFAULT_FILE = "edgesdk.yaml"
# A file, a dict with the same keys, a loaded config, or None for the default file.
ConfigLike = Union[str, os.PathLike[str], Mapping[str, Any], "Config", None]
