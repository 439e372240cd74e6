"""Configuration validation with error messages that name the parameter and its allowed values."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from noifi.core.errors import NoifiError


class StrictConfig(BaseModel):
    """Immutable configuration model that rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


ConfigT = TypeVar("ConfigT", bound=BaseModel)


def parse_config(schema: type[ConfigT], values: object, key_path: str = "") -> ConfigT:
    """Validate `values` against `schema` and return the model, or raise `NoifiError`.

    `key_path` is the dotted path of `values` in the user's configuration. It prefixes the parameter names in
    error messages.
    """
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        messages = []
        for detail in error.errors():
            name = ".".join(str(part) for part in (key_path, *detail["loc"]) if part != "")
            cause = detail["msg"].removeprefix("Value error, ")
            if detail["type"] == "extra_forbidden":
                allowed_names = ", ".join(schema.model_fields) or "none"
                cause = (
                    f"unknown parameter (allowed: {allowed_names})"
                    if len(detail["loc"]) == 1
                    else "unknown parameter"
                )
            elif not isinstance(detail["input"], dict):
                cause += f", got {detail['input']!r:.60}"
            messages.append(f"{name}: {cause}" if name else cause)
        raise NoifiError("; ".join(messages)) from None


def validate_options(method: Callable[..., Any], values: Mapping[str, Any], key_path: str) -> dict[str, Any]:
    """Validate `values` against the keyword-only parameters of the function or class `method`.

    Return the options with defaults filled in. `key_path` is as in `parse_config`.
    """
    function = method.__init__ if inspect.isclass(method) else method
    type_hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {
        name: (type_hints.get(name, Any), ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    return dict(parse_config(create_model("Options", __base__=StrictConfig, **fields), values, key_path))
