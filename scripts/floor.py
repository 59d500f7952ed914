"""The floor: the least rate of a stream, at any size and on any number of QPs and harts."""

import math
import random
from dataclasses import dataclass

LINK_BITS = 100e9
LINK_SHARE = 0.92
# Messages a second for a hart with one QP, and with several.
HART_ALONE = 0.7e6
HART_SHARED = 0.5e6
# Preamble, Ethernet, IP, UDP, BTH, ICRC, FCS and the gap between frames.
PACKET_BYTES = 8 + 14 + 20 + 8 + 12 + 4 + 4 + 12
RETH_BYTES = 16
AETH_BYTES = 4

KINDS = ["write", "read", "send"]
MTUS = [1024, 4096]
HARTS = [1, 2, 8]
# Just beyond a packet, a burst or a power of two, and where the link takes over from a hart.
AWKWARD_SIZES = [1, 65, 1025, 4097, 8193, 16000, 16385, 22528, 65537, 262145]
AWKWARD_CARDS = [(1, 1), (5, 2), (64, 1), (8, 8)]


@dataclass(frozen=True)
class Point:
    kind: str
    size: int
    mtu: int
    qps: int
    harts: int

    def flags(self) -> str:
        return f"{self.kind} --size {self.size} --mtu {self.mtu} --qps {self.qps} --harts {self.harts}"

    def link_rate(self) -> float:
        """Messages a second that fill the link."""
        packets = max(1, math.ceil(self.size / self.mtu))
        extensions = {
            "write": RETH_BYTES,
            "read": AETH_BYTES * min(packets, 2),
            "send": 0,
        }[self.kind]
        padded = math.ceil(self.size / 4) * 4
        return LINK_BITS / 8 / (padded + packets * PACKET_BYTES + extensions)

    def floor(self) -> float:
        """In messages a second. The driver deals QPs out to the harts in turn."""
        busy = min(self.qps, self.harts)
        shared = min(self.qps - busy, busy)
        harts = shared * HART_SHARED + (busy - shared) * HART_ALONE
        return min(LINK_SHARE * self.link_rate(), harts)


def awkward_points() -> list[Point]:
    """Each awkward size for each kind and card, at the two MTUs by turns."""
    return [
        Point(kind, size, MTUS[(i + j + k) % 2], qps, harts)
        for i, size in enumerate(AWKWARD_SIZES)
        for j, kind in enumerate(KINDS)
        for k, (qps, harts) in enumerate(AWKWARD_CARDS)
    ]


def random_points(seed: int, count: int) -> list[Point]:
    """Sizes up to 1 MiB and QPs up to 64, each spread evenly over its logarithm."""
    rng = random.Random(seed)
    return [
        Point(
            rng.choice(KINDS),
            round(2 ** rng.uniform(0, 20)),
            rng.choice(MTUS),
            round(2 ** rng.uniform(0, 6)),
            rng.choice(HARTS),
        )
        for _ in range(count)
    ]
