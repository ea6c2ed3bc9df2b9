"""The stored outcome of the peer comparison."""

import json
from pathlib import Path

FILE = Path(__file__).with_name("results.json")


def load():
    return json.loads(FILE.read_text()) if FILE.exists() else {"comparisons": {}}


def merge(comparisons):
    """Replace the stored rows that were measured again, and keep the others."""
    results = load()
    results["comparisons"].update(comparisons)
    FILE.write_text(json.dumps(results, indent=1, default=float) + "\n")
