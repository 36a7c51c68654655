"""Processing stages that the methods are composed of."""
