"""`concurrent.futures` executors on a pool."""
