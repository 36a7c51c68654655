"""One module per style. `salstream.rendering.STYLE_OPACITIES` lists the styles."""
