"""Settings that hold for the whole process."""

import logging
import os
from functools import cache

from ._log import logger

_VERBOSITIES = ("error", "warning", "info", "debug")


@cache
def _allotted_cpus(pid: int) -> int:
    """Keyed by process, since a forked worker may be given fewer CPUs than its parent."""
    from joblib import cpu_count  # knows affinity masks and container quotas

    limit = os.environ.get("OMP_NUM_THREADS", "")  # how joblib, dask and Snakemake give a worker its share
    return max(1, min(cpu_count(), int(limit))) if limit.isdigit() else cpu_count()


class Settings:
    """The type of ``toast.settings``."""

    __slots__ = ("_n_jobs",)

    def __init__(self) -> None:
        self._n_jobs: int | None = None

    @property
    def n_jobs(self) -> int:
        """The most threads that a call uses, BLAS included. ``None`` restores the default: the allotted CPUs."""
        return self._n_jobs or _allotted_cpus(os.getpid())

    @n_jobs.setter
    def n_jobs(self, value: int | None) -> None:
        if value is not None and (not isinstance(value, int) or value < 1):
            raise ValueError(f"n_jobs must be a whole number from 1 up, or None for all allotted CPUs, not {value!r}.")
        self._n_jobs = value

    @property
    def verbosity(self) -> str:
        """``"error"``, ``"warning"``, ``"info"`` (the default; adds log lines and progress bars) or ``"debug"``."""
        return logging.getLevelName(logger.level).lower()

    @verbosity.setter
    def verbosity(self, value: str) -> None:
        if value not in _VERBOSITIES:
            raise ValueError(f"verbosity must be one of {_VERBOSITIES}, not {value!r}.")
        logger.setLevel(value.upper())


settings = Settings()
