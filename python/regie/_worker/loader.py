"""Finds the function that a job names."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def load(target: str) -> Callable[..., Any]:
    """`target` is `file.py:function` or `package.module:function`. The function may be `object.method`."""
    place, _, path = target.rpartition(":")
    if not place or not path:
        raise ValueError(f"`{target}` is neither `file.py:function` nor `package.module:function`")
    sys.path.insert(0, os.getcwd())
    sys.argv = [place]
    found: Any = _import_file(os.path.abspath(place)) if place.endswith(".py") else importlib.import_module(place)
    for name in path.split("."):
        found = getattr(found, name)
    if not callable(found):
        raise TypeError(f"`{path}` is not a function")
    function: Callable[..., Any] = found
    return function


def _import_file(path: str) -> ModuleType:
    """As for a script, the files beside it can be imported."""
    folder, file = os.path.split(path)
    sys.path.insert(0, folder)
    name = file.removesuffix(".py")
    # A file such as `json.py` must not take the place of a module that is in use.
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader, "a path that ends in .py has a loader"
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
