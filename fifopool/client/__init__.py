"""Acquiring and releasing tokens from Python."""
