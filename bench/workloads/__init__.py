"""One module an operation. Each has `workloads(settings)` and a `LEGEND` to print beside them."""

import importlib
import pkgutil
from types import ModuleType


def modules() -> list[ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return [importlib.import_module(f"{__name__}.{name}") for name in names]
