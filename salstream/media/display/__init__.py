"""The desktop window and the virtual camera."""
