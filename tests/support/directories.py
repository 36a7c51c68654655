"""Lists output directories."""

import os


def list_visible_names(directory):
    """Return the sorted entries of `directory` except `.salstream`. Temporary files are listed."""
    return sorted(set(os.listdir(directory)) - {".salstream"})
