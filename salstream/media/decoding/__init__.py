"""Decodes video files to display-ready frames, and reports corruption."""
