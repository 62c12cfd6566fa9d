"""What `python -c` runs: it reads the sources of `python/regie/_worker` from standard input, and starts them."""

import sys

# `-c` puts the job's folder first, where a file such as `select.py` would hide the standard library's.
if sys.path[:1] == [""]:
    del sys.path[0]
if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("Python tools need Python 3.10 or later, and this is " + sys.version.split()[0])

import importlib
import importlib.machinery
import json
import types

PACKAGE = "_regie_worker"
order = json.loads(sys.stdin.buffer.readline())


class Importer:
    def find_spec(self, name: str, *_: object) -> "importlib.machinery.ModuleSpec | None":
        if name.partition(".")[0] != PACKAGE:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        name = module.__name__.partition(".")[2]
        if name:
            exec(compile(order["sources"][name], "<regie>/" + name + ".py", "exec"), vars(module))


sys.meta_path.insert(0, Importer())
importlib.import_module(PACKAGE + ".main").main(order["function"])
