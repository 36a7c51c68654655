"""Shared by the commands: options, planning, batches, the frame loop and atomic output."""
