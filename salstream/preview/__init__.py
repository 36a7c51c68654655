"""The session state and the outputs of the `live` command."""
