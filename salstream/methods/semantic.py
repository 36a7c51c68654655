"""The `semantic` method: `fused` on a pretrained encoder, which sees a larger picture."""

from salstream.methods.fused import FusedMethod


class SemanticMethod(FusedMethod):
    input_pixels = 336 * 192
