"""The `load_summary` function: reads an output directory of `summarize`."""

import os
from pathlib import Path

from salstream.errors import translate_os_errors
from salstream.jobs.options import PathArg, validate_path
from salstream.summarization.reader import read_summary
from salstream.summarization.summary import Summary


def load_summary(folder: PathArg) -> Summary:
    """Read a summary written by `summarize`. The source video is not required.

    Parameters
    ----------
    folder : str or path
        The summary directory, or its ``summary.json``.

    Returns
    -------
    summary : Summary
        The same object that `analyse` returns, with the segments of the highlight video in
        ``highlights``. A summary written by salstream 0.1 has no subjects and no events.

    Raises
    ------
    InputError
        If ``summary.json`` or a table is missing, truncated or invalid.

    Examples
    --------
    >>> summary = salstream.load_summary("summary")
    >>> [(event.start, event.end) for event in summary.events]
    """
    path = Path(validate_path("folder", folder))
    is_json = path.suffix == ".json" and not os.path.isdir(path)
    json_path = path if is_json else path / "summary.json"
    with translate_os_errors([json_path.parent]):
        return read_summary(json_path)
