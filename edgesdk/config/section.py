"""What every section of the config is built from."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo


class Section(BaseModel):
    """A mapping in the config. Give every field a `description`: the reference and the JSON Schema show it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def _anchored(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / path.expanduser()


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _not_empty(value: Any) -> Any:
    if isinstance(value, str) and not re.fullmatch(r"[^\0]+", value):
        raise ValueError("expected the name of a file or folder")
    return value


# A path or glob, made absolute against the config file's folder.
ProjectPath = Annotated[Path, BeforeValidator(_not_empty), AfterValidator(_anchored)]
# Annotates a tuple whose only entry may be written without brackets.
ONE_OR_MANY = BeforeValidator(_listed)
ProjectPaths = Annotated[tuple[ProjectPath, ...], ONE_OR_MANY]
