"""ONNX sessions, the BING model, packaged weights and downloads."""
