"""Runs a command on manifests and a snapshot that are given as objects."""

import json

from tests.harness.berth import berth


class Offline:
    def __init__(self, folder):
        self.folder = folder

    def text(self, command, *flags, cluster=(), given=(), config=None, status=0):
        (self.folder / "cluster.json").write_text(json.dumps(list(cluster)))
        (self.folder / "config.json").write_text(json.dumps(config or {}))
        flags += (f"--config={self.folder}/config.json", *[f"--objects={self.folder}/cluster.json"] * bool(cluster))
        if given:
            flags += ("-",) if command in ("check", "mutate") else ("-f", "-")
        done = berth(command, *flags, stdin="\n".join(map(json.dumps, given)).encode())
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status == 2 else done.stdout

    def json(self, command, *flags, **settings):
        return json.loads(self.text(command, *flags, "-o", "json", **settings))

    def counts(self, cluster, *given, status=0, **settings):
        """Of each workload: its replicas, and how many of them fit."""
        found = self.json("plan", cluster=cluster, given=given, status=status, **settings)["workloads"]
        return [(each["replicas"], each["placeable"]) for each in found]

    def verdict(self, cluster, *given, status=0, **settings):
        return self.text("plan", cluster=cluster, given=given, status=status, **settings).splitlines()[-1]
