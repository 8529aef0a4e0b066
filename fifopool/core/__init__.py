"""The lowest layer: a pool's folder, pipe and records, and the keeper. docs/protocol.md states the rules."""
