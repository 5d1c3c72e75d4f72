"""Downloads one file whose checksum is known."""

import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

CONNECT_SECONDS = 6
STALL_SECONDS = 15
RETRIES = 2


def download_file(path: Path, checksum: str, mirrors: Sequence[str]) -> None:
    """Fetch the file of that name from the first mirror that gives it whole, or raise `ConnectionError`.

    `checksum` is written as `md5:...` or `sha256:...`, and a mirror is the URL of a folder.
    """
    import pooch
    import requests

    failures = []
    for mirror in mirrors:
        source = pooch.Pooch(path.parent, mirror, {path.name: checksum}, retry_if_failed=RETRIES)
        try:
            source.fetch(path.name, downloader=_transfer)
        except (ConnectionError, requests.RequestException, ValueError) as error:
            failures.append(f"{urlsplit(mirror).netloc} {_what_it_did(error, path.name)}")
        else:
            return
    raise ConnectionError("; ".join(failures))


def _transfer(url: str, output_file: str, source: object) -> None:
    import pooch
    import requests
    from urllib3.exceptions import MaxRetryError

    # pooch's temporary file is private to its owner, and a data folder is often shared.
    Path(output_file).unlink()
    downloader = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(), chunk_size=2**16, timeout=(CONNECT_SECONDS, STALL_SECONDS)
    )
    try:
        downloader(url, output_file, source)
    except requests.ConnectionError as error:
        # urllib3's name for never getting through. pooch retries only requests' errors, so offline this ends at once.
        if isinstance(error.__context__, MaxRetryError):
            secure = isinstance(error, requests.exceptions.SSLError)
            raise ConnectionError("has no trusted certificate" if secure else "cannot be reached") from error
        raise


def _what_it_did(error: Exception, name: str) -> str:
    import requests

    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"answered {error.response.status_code} for {name}"
    if isinstance(error, requests.RequestException):
        return f"stalled or broke off in {name}"
    return f"sent a {name} with the wrong checksum" if isinstance(error, ValueError) else str(error)
