"""The tables of figures in docs/: each row names a run of `ferronic bench` and its target."""

import functools
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FERRONIC = ROOT / "target/release/ferronic"
DOCUMENTS = [ROOT / "docs/performance.md", ROOT / "docs/congestion.md"]
TOLERANCE = 0.02
# The last cell is empty until a new row has been recorded.
ROW = re.compile(r"\| (.+) \| `(.+)` \| ([≥≤]) ([\d.]+) (.+) \| ([\d.]*) ?\|")

# For each unit of the table: the field of the report, and how many of those one is.
UNITS = {
    "Gb/s": ("gbit_per_s", 1),
    "M/s": ("messages_per_s", 1e6),
    "µs": ("latency_us", 1),
    "µs, p99": ("latency_p99_us", 1),
    "ms, worst": ("latency_max_us", 1e3),
    "dropped": ("overflows", 1),
    "harts busy": ("busy_harts", 1),
    "Jain's index": ("fairness", 1),
}
# What a receiver can take is what it gets when pauses alone hold its sender back.
SHARE = "% of lossless"
LOSSLESS = "--pfc --cc none"
# A row with this unit is compared with the same run without an SRQ.
SRQ_SHARE = "% of the rate without"


@dataclass(frozen=True)
class Row:
    document: Path
    line: str
    work: str
    flags: str
    more_is_better: bool
    target: float
    unit: str
    recorded: float | None

    def runs(self) -> list[str]:
        if self.unit == SRQ_SHARE:
            return [self.flags, self.flags.replace(" --srq", "")]
        lossless = [f"{self.flags} {LOSSLESS}"] if self.unit == SHARE else []
        return [self.flags, *lossless]

    def figure(self) -> float:
        if self.unit == SHARE:
            result, lossless = (run(flags) for flags in self.runs())
            if lossless["overflows"] or lossless["retransmissions"]:
                sys.exit(
                    f"error: the run that {self.flags} is compared with has lost frames"
                )
            return 100 * result["gbit_per_s"] / lossless["gbit_per_s"]
        if self.unit == SRQ_SHARE:
            shared, own = (run(flags)["messages_per_s"] for flags in self.runs())
            return 100 * shared / own
        field, scale = UNITS[self.unit]
        return run(self.flags)[field] / scale

    def reaches(self, bound: float) -> bool:
        return self.figure() >= bound if self.more_is_better else self.figure() <= bound

    def problem(self) -> str:
        slack = -TOLERANCE if self.more_is_better else TOLERANCE
        if self.recorded is not None and not self.reaches(self.recorded * (1 + slack)):
            return f"over {TOLERANCE:.0%} worse than the recorded {self.recorded}"
        return "" if self.reaches(self.target) else f"misses {self.target}"


def read_row(document: Path, line: str) -> Row:
    match = ROW.fullmatch(line)
    if not match or match[5] not in [*UNITS, SHARE, SRQ_SHARE]:
        sys.exit(f"error: cannot read this row of {document.name}: {line}")
    work, flags, sign, target, unit, figure = match.groups()
    recorded = float(figure) if figure else None
    return Row(document, line, work, flags, sign == "≥", float(target), unit, recorded)


def read_rows() -> list[Row]:
    """Every row of a table that has a target."""
    return [
        read_row(document, line)
        for document in DOCUMENTS
        for line in document.read_text().splitlines()
        if re.match(r"\|.*[≥≤]", line)
    ]


def record(rows: list[Row]) -> None:
    for row in rows:
        start = row.line.rsplit("|", 2)[0]
        line = f"{start}| {row.figure():.3g} |"
        row.document.write_text(row.document.read_text().replace(row.line, line))


@functools.cache
def run(flags: str) -> dict[str, float]:
    command = [str(FERRONIC), "bench", "--json", *flags.split()]
    done = subprocess.run(
        command, capture_output=True, text=True, check=False, cwd=ROOT
    )
    if done.returncode != 0:
        sys.exit(f"bench {flags}: {done.stderr}")
    report = json.loads(done.stdout)
    if "--profile" in flags:
        report["busy_harts"] = max(card["busy_harts"] for card in report["profile"])
    return dict(report)


def run_all(runs: Iterable[str]) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(run, dict.fromkeys(runs)))
