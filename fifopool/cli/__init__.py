"""The `fifopool` command."""
