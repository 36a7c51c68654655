"""Media input and output: decoding, encoding, capture and display.

No other package uses PyAV or opens a window.
"""

# On Linux, the first `cv2.imshow` call hangs if PyAV was imported before OpenCV.
import cv2  # noqa: F401
