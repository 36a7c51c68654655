"""Scores saliency maps against the ground-truth masks of a labeled dataset."""
