"""Objects with hyperparameters: scikit-learn's conventions, and checks of the values."""

import inspect
import math
import sys
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

from handfm.data.messages import either, setting


class Configurable:
    """`get_params`, `set_params` and `repr`, from the keywords of `__init__`."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the hyperparameters by name. With `deep`, an encoder's too, as `encoder__name`."""
        params = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        for name, value in list(params.items()):
            if deep and isinstance(value, Configurable):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def set_params(self, **settings: Any) -> Any:
        """Change hyperparameters by name, and return self. They are checked by the next `fit`."""
        known = self.get_params(deep=False)
        for key in sorted(settings):  # so that `encoder` is set before `encoder__name`
            name, _, inner = key.partition("__")
            if name not in known:
                raise ValueError(
                    f"Invalid parameter {name!r} for {type(self).__name__}. "
                    f"Its parameters are: {', '.join(known)}."
                )
            if not inner:
                setattr(self, name, settings[key])
            elif isinstance(owner := getattr(self, name), Configurable):
                owner.set_params(**{inner: settings[key]})
            else:
                raise ValueError(f"{key} can't be set while {name} is {owner!r}. Set {name} first.")
        return self

    def __repr__(self) -> str:
        changed = (
            f"{name}={getattr(self, name)!r}"
            for name, parameter in inspect.signature(type(self)).parameters.items()
            if repr(getattr(self, name)) != repr(parameter.default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"


class _NotFittedError(ValueError, AttributeError):
    """Has the two bases of scikit-learn's error of this name."""


def not_fitted(name: str) -> Exception:
    """The error for use before `fit`: scikit-learn's own, where a caller could be catching it."""
    error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", _NotFittedError)
    return error(f"This {name} is not fitted yet. Call fit first.")


Check = tuple[str, Callable[[Any], bool]]  # what is wanted, in words and as a test


def is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def whole(low: int, high: float = math.inf) -> Check:
    bounds = f"from {low}" + (f" to {high:,}" if high < math.inf else "")
    return f"a whole number {bounds}", lambda v: is_whole(v) and low <= v <= high


def number(bounds: str, test: Callable[[Any], bool]) -> Check:
    return f"a number {bounds}", lambda v: isinstance(v, Real) and v < 2**127 and test(v)


def one_of(*names: str) -> Check:
    return " or ".join(map(repr, names)), lambda v: isinstance(v, str) and v in names


def either_of(first: Check, second: Check) -> Check:
    return f"{first[0]} or {second[0]}", lambda v: first[1](v) or second[1](v)


def require_valid(given: Mapping[str, Any], checks: Mapping[str, Check]) -> None:
    """Refuse the first of these hyperparameters that makes no sense in itself."""
    for name, (wanted, is_right) in checks.items():
        if name in given and not is_right(value := given[name]):
            wanted = either(wanted, wanted.removesuffix(" or None"))
            raise ValueError(f"{setting(name)} must be {wanted}, got {value!r}.")


def checked_count(n: Any, least: int, name: str = "n") -> int:
    require_valid({name: n}, {name: whole(least)})
    return int(n)
