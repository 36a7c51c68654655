"""Crop planning for `reframe`: `planner.CropPlanner` turns results into a `CropTrack`."""
