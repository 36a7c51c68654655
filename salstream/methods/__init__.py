"""One module per saliency method, their protocol and their registry."""
