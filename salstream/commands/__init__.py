"""One module per public function. `salstream.cli` exposes them as commands."""
