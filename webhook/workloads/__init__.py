"""Which pods a manifest's controller would create. `plan`, `check` and `explain -f` all read manifests with this."""
