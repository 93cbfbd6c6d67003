"""Replace a folder's results all together, or not at all."""

import os
import signal
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_SIGNATURE = b'<meta name="generator" content="toast '


@contextmanager
def results_folder(out: Path, names: Sequence[str], inputs: Sequence[Path]) -> Iterator[Path]:
    """A scratch folder, whose files `names` move to `out` if the block succeeds."""
    _check_replaceable(out, names, inputs)
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".toast-", dir=out) as scratch:
            yield Path(scratch)
            for name in names:
                with Path(scratch, name).open("rb+") as file:
                    os.fsync(file.fileno())
            with _uninterrupted():
                for name in names:
                    Path(scratch, name).replace(out / name)
    except BaseException:
        if is_new:
            with suppress(OSError):
                out.rmdir()
        raise


def _check_replaceable(out: Path, names: Sequence[str], inputs: Sequence[Path]) -> None:
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out} is a file. Name a folder with --out.")
    for target in (out / name for name in names if (out / name).exists()):
        if any(path.exists() and path.samefile(target) for path in inputs):
            raise ValueError(f"The results would replace the input {target}. Choose another --out.")
        if target.is_dir() or not _holds_results(out):
            raise ValueError(f"{target} exists, with no toast report beside it. Move it, or choose another --out.")


def _holds_results(folder: Path) -> bool:
    if not (folder / "report.html").is_file():
        return False
    with (folder / "report.html").open("rb") as report:
        return _SIGNATURE in report.read(1000)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """The work is done by now, so a request to stop can only leave old and new files mixed."""
    usual = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
