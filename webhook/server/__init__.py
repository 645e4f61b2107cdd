"""The HTTPS server and its background tasks."""
