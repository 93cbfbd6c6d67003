"""Download studies from the Gene Expression Omnibus."""

import os
import re
from pathlib import Path

from anndata import AnnData

from .._log import info
from ..io import read

_SERVER = "https://ftp.ncbi.nlm.nih.gov/geo"


def geo(accession: str, *, platform: str | None = None, cache: str | os.PathLike[str] | None = None) -> AnnData:
    """Download a GEO series matrix, once, and read it.

    The TOAST papers use GSE19830, GSE11058, GSE19380, GSE41826, GSE42861, GSE35069, GSE40279, GSE51032,
    GSE67705 and GSE88883. Set the environment variable ``TOAST_GEO_URL`` to download from a mirror.

    Parameters
    ----------
    accession
        The series, such as ``"GSE42861"``.
    platform
        Which platform to take, such as ``"GPL570"``, from a series that has several.
    cache
        The folder for downloads. By default ``TOAST_DATA_DIR`` if that is set, or else your user cache.

    Returns
    -------
    Samples x features as deposited, with the samples' characteristics in ``.obs``.
    """
    import pooch
    import requests

    accession, platform = accession.strip().upper(), platform and platform.strip().upper()
    if not re.fullmatch(r"GSE[0-9]+", accession):
        raise ValueError(f"{accession!r} is not a GEO series accession, which looks like 'GSE42861'.")
    if platform and not re.fullmatch(r"GPL[0-9]+", platform):
        raise ValueError(f"{platform!r} is not a GEO platform accession, which looks like 'GPL570'.")
    name = f"{accession}{f'-{platform}' if platform else ''}_series_matrix.txt.gz"
    server = os.environ.get("TOAST_GEO_URL", _SERVER).rstrip("/")
    url = f"{server}/series/GSE{accession[3:-3]}nnn/{accession}/matrix/{name}"
    folder = Path(cache or os.environ.get("TOAST_DATA_DIR") or pooch.os_cache("toast-deconv")).expanduser()

    def download(url: str, file: str, registry: None) -> None:
        info(f"downloading {url} to {folder}")
        pooch.HTTPDownloader(progressbar=True, chunk_size=2**20, timeout=60)(url, file, registry)
        with Path(file).open("rb") as handle:
            if handle.read(2) != b"\x1f\x8b":  # else a proxy's login page would stay in the cache for good
                raise requests.RequestException("the answer is not a gzip file")

    try:
        # GEO revises its files in place, so there is no checksum to pin.
        pooch.create(folder, "", registry={name: None}, urls={name: url}).fetch(name, downloader=download)
    except requests.RequestException as error:
        if error.response is not None and error.response.status_code == 404:
            raise ValueError(
                f"GEO has no file {name}. Check the accession; a series on several platforms needs platform=."
            ) from None
        raise ConnectionError(
            f"Could not download {url} ({type(error).__name__}). "
            f"If this computer is offline, download the file elsewhere and put it in {folder}."
        ) from error
    return read(folder / name)
