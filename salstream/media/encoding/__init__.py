"""Encodes video files, and remuxes the input's audio and subtitles into them."""
