"""Trains a teacher on a pretrained encoder, and distills two students from it."""
