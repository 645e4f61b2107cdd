"""`make bench` runs every part and writes the results into the docs. ARGS="reviews filter" runs only those parts."""

import sys
import tempfile
from pathlib import Path

from benchmarks import (
    bandwidth,
    bindings,
    command,
    filtering,
    growth,
    planning,
    release,
    reviews,
    scale,
    scheduling,
    snapshot,
    tenants,
    top,
    unrelated,
)
from benchmarks.publish import publish, table
from tests.harness.berth import generate_certs

PARTS = {
    "bandwidth": bandwidth.measure,
    "top": top.measure,
    "reviews": reviews.measure,
    "filter": filtering.measure,
    "scheduling": scheduling.measure,
    "release": release.measure,
    "bindings": bindings.measure,
    "tenants": tenants.measure,
    "unrelated": unrelated.measure,
    "scale": scale.measure,
    "planning": planning.measure,
    "growth": growth.measure,
    "snapshot": snapshot.measure,
    "command": command.measure,
}

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"no such part: {', '.join(unknown)}; there are {', '.join(PARTS)}")
rows = []
for name in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory() as folder:
        rows += (part := PARTS[name](Path(folder), generate_certs(Path(folder) / "certs")))
    print(table(part), flush=True)
    # After each part, so that a failure in a late one does not cost the hour before it.
    publish(rows, reviews.rates, bandwidth.delivered, complete=not sys.argv[1:] and name == [*PARTS][-1])
