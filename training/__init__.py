"""Seeded training of the weights that ship in the package. See docs/models.md."""
