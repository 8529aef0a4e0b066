"""`fifopool map`."""
