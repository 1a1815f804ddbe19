"""Lists the keys of a config model, for suggestions and for the reference."""

import typing
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

# Stands for any key of a mapping whose keys the user chooses, such as a board's name.
ANY_NAME = "NAME"


def all_keys(model: type[BaseModel], above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], FieldInfo]]:
    """Each key with those that lead to it. An entry of a list adds nothing to the path."""
    for name, field in model.model_fields.items():
        key = (*above, field.alias or name)
        yield key, field
        for section, path in _sections(field.annotation, key):
            yield from all_keys(section, path)


def _sections(annotation: Any, key: tuple[str, ...]) -> Iterator[tuple[type[BaseModel], tuple[str, ...]]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation, key
        return
    named = typing.get_origin(annotation) in (dict, Mapping)
    for argument in typing.get_args(annotation):
        yield from _sections(argument, (*key, ANY_NAME) if named else key)
