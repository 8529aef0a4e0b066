"""The benchmark: `python -m tests.bench [NAME...]`. docs/performance.md has the method and the figures."""
