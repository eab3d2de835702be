"""The hardware and the versions that a run's figures belong to."""

import datetime
import platform
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

import rowfold
from bench.peers import cub
from bench.read_rate import read_rate
from bench.timing import copy_rate
from bench.workload import Settings


def describe(devices: Collection[str], settings: Settings) -> dict[str, Any]:
    facts: dict[str, Any] = {"cpu": rowfold.device_info("cpu")._asdict(), **settings.options}
    facts["threads"] = torch.get_num_threads()
    if "cpu" in devices:
        facts["CPU read GB/s"] = round(read_rate(), 1)
    if "cuda" in devices:
        facts["cuda"] = rowfold.device_info("cuda:0")._asdict()
        facts["copy GB/s"] = round(copy_rate())
    facts["rowfold"] = getattr(rowfold, "__version__", "unknown")
    facts["python"] = platform.python_version()
    facts["torch"] = str(torch.__version__)
    facts["numpy"] = np.__version__
    if settings.cub:
        facts["cub"] = cub.version(settings.cub)
    facts["date"] = datetime.date.today().isoformat()
    return facts
