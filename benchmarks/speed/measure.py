"""One measurement, in a process of its own: `measure.py WHAT SECTION NUMBER FOLDER` prints it as JSON."""

import json
import logging
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import studies
from jobs import SECTIONS, Job, Study

import toast


class PassCounter(logging.Handler):
    features = 0

    def emit(self, record: logging.LogRecord) -> None:
        if record.msg.startswith("Pass over"):
            self.features += record.args[0]


def peak_gb() -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def seconds(call: Callable[[], object], budget: float = 0) -> float:
    """The median of as many runs as fit the budget, and at least one."""
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) < 25):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def ready(job: Job, study: Study, folder: Path) -> tuple[Callable[[], None], object]:
    adata = studies.load(study, folder)
    names = {name: getattr(toast, name) for name in ("tl", "pp", "pl", "get", "metrics", "datasets")}
    names |= {"toast": toast, "pd": pd, "adata": adata, "k": study.k, "folder": folder}
    names |= {
        "profiles": adata.varm["true_profiles"],
        "text": lambda: studies.as_text(study, folder),
        "stored": lambda: studies.path(study, folder),
        "command": lambda *words: subprocess.run(
            [Path(sys.executable).with_name("toast"), *words, "--quiet"], check=True, capture_output=True
        ),
    }
    exec(job.before, names)
    return lambda: exec(job.call, names), adata.X


def read_once(values: np.ndarray) -> None:
    step = max(1, 2**24 // values.shape[0])
    if isinstance(values, np.ndarray):
        values.max()
    else:
        for start in range(0, values.shape[1], step):
            values[:, start : start + step]


def measure(job: Job, folder: Path) -> dict[str, float]:
    """The first call on the small study loads the modules and kernels, so the call on the large one is warm."""
    first = seconds(ready(job, job.study.small(), folder)[0])
    call, values = ready(job, job.study, folder)
    logging.root.addHandler(counter := PassCounter())
    toast.settings.verbosity = "debug"
    taken = seconds(call)
    peak, passes = peak_gb(), counter.features / job.study.n_features
    toast.settings.verbosity = "error"
    if taken < 3:
        taken = seconds(call, budget=2.5)
    return {
        "first": first,
        "seconds": taken,
        "peak": peak,
        "passes": passes,
        "read": seconds(lambda: read_once(values), 0.1),
    }


def main(what: str, section: str, number: str, scratch: str) -> None:
    matplotlib.use("agg")
    matplotlib.rcParams["figure.max_open_warning"] = 0
    toast.settings.verbosity = "error"
    job, folder = SECTIONS[section][int(number)], Path(scratch)
    if what == "prepare":
        for study in (job.study.small(), job.study):
            studies.prepare(study, folder)
        if job.peer:
            studies.export_for_r(job.study, folder, job.peer_features)
        if "text()" in job.before:
            studies.as_text(job.study, folder)
        ready(job, job.study.small(), folder)[0]()  # fills the cache of compiled kernels
    print(json.dumps(measure(job, folder) if what == "measure" else {}))


if __name__ == "__main__":
    main(*sys.argv[1:])
