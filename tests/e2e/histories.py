"""Histories of any length and shape, made by editing one real record."""

import copy
import json
import time

import harness

FIXTURES = harness.ROOT / "tests" / "fixtures"
START = 1767225600  # 2026-01-01
MINUTE, HOUR, DAY = 60, 3600, 86400
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

TEMPLATE = json.loads((FIXTURES / "history.jsonl").read_text().splitlines()[0])


def stamp(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def owner(name, size):
    root = {"name": name, "kind": "static", "module": "/usr/bin/shop", "tid": None}
    return {"roots": [root], "shared": False, "more_roots": False, "blocks": 1, "bytes": size}


def record(seconds, *, service="shop", pid=4121, started=0, leaked=0, owners=None, cut=False,
           complete=True, limit=None):
    """The sample taken `seconds` after START. `owners` maps names to bytes."""
    owners = {"cache": 10 * MIB} if owners is None else owners
    made = copy.deepcopy(TEMPLATE)
    reached = sum(owners.values())
    made.update(time=stamp(START + seconds), service=service, limit=limit, types=[],
                groups=[{**made["groups"][0], "name": "order", "bytes": leaked}] if leaked else [],
                owners=[owner(*each) for each in owners.items()],
                omitted={"groups": 0, "types": 0, "owners": int(cut)})
    made["target"].update(pid=pid, started=stamp(START + started), exe="/usr/bin/shop",
                          instance=f"{pid:08x}{started:08x}")
    made["scan"]["complete"] = complete
    made["summary"]["leaked"]["bytes"] = leaked
    made["summary"]["reached"]["bytes"] = reached
    made["memory"].update(rss=2 * MIB + leaked + reached, leaked=leaked, reached=reached)
    return made


def failure(seconds, service="shop"):
    return {"schema": "plumber.error/1", "time": stamp(START + seconds), "service": service,
            "target": {"host": "web1", "pid": None}, "code": "max_pause", "message": "too slow"}


def lines(records):
    return "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in records).encode()


def leaking(hours, **keywords):
    """Hourly samples of a process that loses 1 MiB an hour."""
    return [record(hour * HOUR, leaked=(hour + 1) * MIB, **keywords) for hour in hours]
