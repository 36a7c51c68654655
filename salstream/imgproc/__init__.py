"""Pure array functions: optical flow, guided filter, letterbox, segmentation."""
