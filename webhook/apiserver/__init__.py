"""Talking to the API server: calls, watches and retries. Nothing here knows the cache."""
