"""Time toast beside its R peers, and print the tables of docs/performance.md. Needs Linux.

    python benchmarks/speed SCRATCH [--r] [--sections main growth sweep] [--only PATTERN]

SCRATCH takes about 20 GB of simulated studies. `--r` needs Rscript with TOAST, EpiDISH and TCA.
"""

import argparse
import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from jobs import SECTIONS, Job, Study

HERE = Path(__file__).parent
LIBRARIES = "library(TOAST); library(EpiDISH); library(TCA)"
COLUMNS = {
    "main": [
        "Job",
        "Features x samples",
        "Time",
        "Peak memory",
        "R peer",
        "R's time",
        "R's memory",
        "Speed-up",
        "Passes",
        "Time / reading",
    ],
    "growth": ["Job", "Features x samples", "Time", "Peak memory", "Passes", "Time / reading"],
    "sweep": [
        "Job",
        "First call, small",
        "Features x samples",
        "Time",
        "Peak memory",
        "R peer",
        "R's time",
        "Speed-up",
    ],
}


def last_line(*command: object) -> dict[str, float]:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip()[-400:])
    return json.loads(done.stdout.splitlines()[-1])


@cache
def in_r(scratch: Path, setup: str, call: str, study: Study) -> dict[str, float]:
    """Jobs that share a peer and a study share its run."""
    return last_line("Rscript", HERE / "peer.R", scratch, setup, call)


def figure(value: float, digits: int = 2) -> str:
    return f"{float(f'{value:.{digits}g}'):,g}"


def row(job: Job, section: str, scratch: Path, r_setup: str | None) -> dict[str, str]:
    where = section, SECTIONS[section].index(job), scratch
    last_line(sys.executable, HERE / "measure.py", "prepare", *where)
    ours = last_line(sys.executable, HERE / "measure.py", "measure", *where)
    cells = {
        "Job": job.name,
        "Features x samples": str(job.study),
        "First call, small": f"{figure(ours['first'])} s",
        "Time": f"{figure(ours['seconds'])} s",
        "Peak memory": f"{figure(ours['peak'])} GB",
    }
    if ours["passes"]:
        cells["Passes"] = f"{ours['passes']:.1f}"
        cells["Time / reading"] = figure(ours["seconds"] / (ours["passes"] * ours["read"]))
    if job.peer and r_setup:
        theirs = in_r(scratch, r_setup, job.peer, job.study)
        taken = theirs["seconds"] * job.study.n_features / (job.peer_features or job.study.n_features)
        cells |= {
            "R peer": job.peer_name,
            "R's time": f"{figure(taken)} s"
            + (f", scaled from {job.peer_features:,} features" if job.peer_features else ""),
            "R's memory": "" if job.peer_features else f"{figure(theirs['peak'])} GB",
            "Speed-up": figure(taken / ours["seconds"], 3) + "x",
        }
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument(
        "--r", nargs="?", const=LIBRARIES, metavar="CODE", help="time the peers, which this R code loads"
    )
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--only", default="", metavar="PATTERN", help="a regular expression on 'job: study'")
    arguments = parser.parse_args()
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    failed = False
    for section in arguments.sections:
        columns = COLUMNS[section]
        print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
        for job in SECTIONS[section]:
            if re.search(arguments.only, f"{job.name}: {job.study}"):
                try:
                    cells = row(job, section, arguments.scratch.resolve(), arguments.r)
                    print(f"| {' | '.join(cells.get(name, '') for name in columns)} |", flush=True)
                except RuntimeError as error:  # the other jobs are still worth their half hour
                    failed = True
                    print(f"{job.name} failed: {error}", file=sys.stderr)
    sys.exit(failed)


if __name__ == "__main__":
    main()
