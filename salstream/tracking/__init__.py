"""Instances in a saliency map, their tracks across frames, and the salient box."""
