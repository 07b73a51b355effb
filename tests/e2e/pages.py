"""What the tests of plumber report share: making pages, and histories to make them from."""

import copy
import datetime
import json
import random
import re

import harness

MIB = 1 << 20
HOUR, DAY = 3600, 86400
START = 1793491200  # 2026-11-01


def time_text(seconds):
    return datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc).strftime("%FT%TZ")


def size_text(size):
    if size < 1024:
        return f"{size} byte{'' if size == 1 else 's'}"
    power = (size.bit_length() - 1) // 10
    return f"{size / 1024 ** power:.1f} {' KMGTPE'[power]}iB"


def data_in(page):
    """The object that a page embeds."""
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>',
                                page.read_text())[1])


def run_of(report, service, pid, start, days, daily, step=HOUR):
    """Yields one process's samples: a real report, whose largest owner grows `daily` bytes."""
    noise = random.Random(pid)
    for age in range(0, int(days * DAY), step):
        sample = copy.deepcopy(report)
        grown = daily * age // DAY + noise.randrange(MIB)
        sample.update(service=service, time=time_text(start + age),
                      limit={"kind": "cgroup", "bytes": 512 * MIB,
                             "used": report["memory"]["rss"] + grown})
        sample["target"].update(pid=pid, started=time_text(start), instance=f"{pid:016x}")
        for holder, field in [(sample["memory"], "rss"), (sample["memory"], "reached"),
                              (sample["summary"]["reached"], "bytes"),
                              (sample["owners"][0], "bytes")]:
            holder[field] += grown
        yield sample


class PageCase(harness.TestCase):
    def service(self, *scenario):
        return self.start(harness.build("services.c", "-O2"), *scenario)

    def report_of(self, target, *options):
        return harness.plumber(*target.source, "--json", *options, status=(0, 1, 3)).json()

    def history(self, samples):
        path = self.scratch() / "history.jsonl"
        path.write_text("".join(json.dumps(sample) + "\n" for sample in samples))
        return path

    def two_services(self):
        """shop grows by 20 MiB a day, and was restarted twice. auth does not grow."""
        report = self.report_of(self.service("lost-sessions"))
        return self.history([
            *run_of(report, "shop", 101, START, 4, 20 * MIB),
            *run_of(report, "shop", 102, START + 4 * DAY, 3, 20 * MIB),
            *run_of(report, "shop", 103, START + 7 * DAY, 5, 20 * MIB),
            *run_of(report, "auth", 201, START + 10 * DAY, 2, 0)])

    def page(self, *arguments, status=0):
        path = self.scratch() / "page.html"
        run = harness.plumber("report", *arguments, "-o", path, status=status)
        self.assertEqual(run.stdout, "")
        return path
