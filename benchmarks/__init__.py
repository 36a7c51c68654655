"""Benchmarks of salstream against baselines, as ratios from one run. See docs/benchmarks.md."""
