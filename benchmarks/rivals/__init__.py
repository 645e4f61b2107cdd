"""The servers that Berth is measured beside."""
