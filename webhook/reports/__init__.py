"""What explain, status and audit find, as data."""
