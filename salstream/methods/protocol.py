"""The `Method` protocol, its per-frame input and its auxiliary outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from salstream.arrays import Array
from salstream.imgproc.motion import MotionField
from salstream.models.schema import Look


@dataclass(frozen=True)
class View:
    """The input of `Method.update` for one frame, with letterbox bars removed.

    The working size, W x H, has about 224x128 pixels. It approximates the content's aspect ratio,
    its sides are multiples of 16, and it is constant for one `Method` instance. Dark frames are
    gain-normalized. A method must not modify the arrays.

    Attributes
    ----------
    picture : ndarray of uint8, shape (2 * H, 2 * W, 3)
        The BGR image at twice the working size.
    lab : ndarray of uint8, shape (H, W, 3)
        The image in OpenCV's 8-bit CIELab: L is scaled to [0, 255], and a and b are offset by 128.
    motion : MotionField or None
        Camera-compensated motion, with arrays at half the working size. None for the first view of
        a shot, and if the estimator has `motion=False`.
    flow : ndarray of float32, shape (H / 2, W / 2, 2), or None
        Backward optical flow for warping temporal state: the (dx, dy) from each cell to its
        position in the previous frame, in cells. None for the first view of a shot, and if the
        estimator has `temporal=False`.
    elapsed : float
        Seconds since the previous view, in [0.001, 0.5]. It is 0 for the first view of a shot, and
        if the estimator has both `motion=False` and `temporal=False`.
    """

    picture: Array
    lab: Array
    motion: MotionField | None
    flow: Array | None
    elapsed: float


class AuxiliaryOutputs(NamedTuple):
    """Method outputs that the tracker uses to separate instances."""

    person_logits: Array | None
    """Logits of the salient people, at the working size; None if there are none."""
    segmentation: Look[Array]
    """The output of the last full-frame inference, which is up to 0.2 s old."""


class Method(Protocol):
    """The protocol of a saliency method. Pass a factory for it as the `method` argument.

    A new instance is created for each shot, so it may hold temporal state. It receives views in
    order and never concurrently, but not always on the same thread. Frames with little change may
    be skipped.
    """

    def update(self, view: View) -> Array:
        """Compute the saliency logits of the next view.

        An exception raised here propagates unchanged to the caller of the estimator or job.

        Parameters
        ----------
        view : View
            The current frame and its motion.

        Returns
        -------
        ndarray of float32, shape `view.lab.shape[:2]`
            The log-odds that each pixel is salient. 0 is a probability of 0.5.
        """


@runtime_checkable
class MethodWithAuxiliaryOutputs(Method, Protocol):
    """A method that also supplies what the tracker needs to separate instances."""

    auxiliary_outputs: AuxiliaryOutputs | None
    """The outputs of the last `update`; None before the first call."""


MethodFactory = Callable[[], Method]
"""Called once per shot, so it must be cheap: load networks in advance and share them."""
