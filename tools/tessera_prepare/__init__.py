"""The parts of prepare_tokens.py. `command` is the place to start reading."""
