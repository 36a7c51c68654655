"""Converts the text of container tags to valid Unicode."""


def sanitize_text(text: str) -> str:
    """Replace the bytes of `text` that are not UTF-8, which PyAV returns as surrogates, by U+FFFD.

    MP4 and Matroska require UTF-8 in their tags.
    """
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
