"""The configuration: its models, and how it is loaded."""
