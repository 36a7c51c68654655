"""The `octonion` method (Gao and Lam): phase spectrum, mean-shift segments and a Bayes step."""

import cv2

from salstream.arrays import Array, compute_size_for_area, get_size, normalize_range, resize_array
from salstream.imgproc.segmentation import compute_segment_means, segment_by_mean_shift
from salstream.methods.components.bayes import ColorModel, to_logits
from salstream.methods.components.spectrum import compute_spectral_map
from salstream.methods.components.temporal import TemporalPrior
from salstream.methods.protocol import View


class OctonionMethod:
    def __init__(self) -> None:
        self._color_model = ColorModel()
        self._temporal_prior = TemporalPrior()

    def update(self, view: View) -> Array:
        prior = compute_octonion_prior(view)
        logits = self._color_model.compute_posterior(
            to_logits(prior), prior > prior.mean(), view.lab
        )
        return self._temporal_prior.blend_logits(logits, view)


def compute_octonion_prior(view: View) -> Array:
    """Return the mean spectral saliency of each segment, in [0, 1], at the working size."""
    size = get_size(view.lab)
    spectral_map = cv2.GaussianBlur(
        compute_spectral_map(view, compute_size_for_area(size, 64 * 36, multiple=4)), (0, 0), 4
    )
    labels = segment_by_mean_shift(resize_array(view.lab, compute_size_for_area(size, 80 * 45)))
    means = compute_segment_means(labels, resize_array(spectral_map, get_size(labels)))
    prior = cv2.resize(normalize_range(means[labels], min_range=0.1), size)
    # Moving subjects cover less of the frame than subjects of photographs. Squaring the prior
    # shrinks the salient set.
    return prior * prior if view.motion and not view.motion.is_static else prior
