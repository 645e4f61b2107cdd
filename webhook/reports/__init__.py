"""One module for each command that reports: what it finds, and how that is shown."""
