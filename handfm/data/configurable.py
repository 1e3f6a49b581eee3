"""scikit-learn's conventions for settings, met without importing it."""

import inspect
import sys
from typing import Any


class Configurable:
    """`get_params`, `set_params` and `repr`, from the keywords of `__init__`."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings by name. With `deep`, an encoder's too, as `encoder__name`."""
        settings = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        for name, value in list(settings.items()):
            if deep and isinstance(value, Configurable):
                settings |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return settings

    def set_params(self, **settings: Any) -> Any:
        """Change settings by name, and return self. They are checked by the next `fit`."""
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
