"""The core's side of DMA: AXI bursts of the shapes that the core makes."""

import random
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import cocotb
from cocotb.triggers import RisingEdge
from support import BEAT, beat_bytes, now, number, until

IDS = 128


@dataclass
class Read:
    address: int
    lines: int
    data: bytes = b""
    failed: bool = False


@dataclass
class Dma:
    dut: Any
    # The chance that it offers no new beat in a cycle, and that it takes no response.
    laziness: float = 0.0
    addresses: deque[int] = field(default_factory=deque)
    beats: deque[tuple[int, int, bool]] = field(default_factory=deque)
    bursts: int = 0
    # Whether each burst failed.
    responses: list[bool] = field(default_factory=list)
    unasked: deque[Read] = field(default_factory=deque)
    open: dict[int, Read] = field(default_factory=dict)
    # When each burst and each read ended.
    write_times: list[float] = field(default_factory=list)
    read_times: list[float] = field(default_factory=list)

    def start(self) -> None:
        cocotb.start_soon(self.run_writes())
        cocotb.start_soon(self.run_reads())

    def write(self, address: int, data: bytes) -> None:
        while data:
            burst, data = data[: 4096 - address % 4096], data[4096 - address % 4096 :]
            lead = address % BEAT
            strobes = (1 << len(burst)) - 1 << lead
            padded = random.randbytes(lead) + burst + random.randbytes(BEAT - 1)
            count = len(padded) // BEAT
            for at in range(0, count * BEAT, BEAT):
                beat, last = number(padded[at : at + BEAT]), at == (count - 1) * BEAT
                self.beats.append((beat, strobes >> at & (1 << BEAT) - 1, last))
            self.addresses.append(address - lead)
            self.bursts += 1
            address += len(burst)

    def read(self, address: int, lines: int) -> Read:
        self.unasked.append(Read(address, lines))
        return self.unasked[-1]

    def is_idle(self) -> bool:
        return len(self.responses) == self.bursts and not (self.unasked or self.open)

    async def finish(self) -> None:
        await until(self.is_idle, 500_000)

    async def run_writes(self) -> None:
        dut, edge = self.dut, RisingEdge(self.dut.clk_i)
        addressing = sending = listening = False
        while True:
            await edge
            if listening and dut.s_axi_bvalid_o.value:
                self.responses.append(dut.s_axi_bresp_o.value != 0)
                self.write_times.append(now())
            if not addressing or dut.s_axi_awready_o.value:
                addressing = bool(self.addresses)
                dut.s_axi_awvalid_i.value = addressing
                if addressing:
                    dut.s_axi_awaddr_i.value = self.addresses.popleft()
            if not sending or dut.s_axi_wready_o.value:
                sending = bool(self.beats) and random.random() >= self.laziness
                dut.s_axi_wvalid_i.value = sending
                if sending:
                    data, strobes, last = self.beats.popleft()
                    dut.s_axi_wdata_i.value = data
                    dut.s_axi_wstrb_i.value = strobes
                    dut.s_axi_wlast_i.value = last
            listening = random.random() >= self.laziness
            dut.s_axi_bready_i.value = listening

    async def run_reads(self) -> None:
        dut, edge = self.dut, RisingEdge(self.dut.clk_i)
        asking, free = False, deque(range(IDS))
        while True:
            await edge
            if dut.s_axi_rvalid_o.value:
                identity = int(dut.s_axi_rid_o.value)
                read = self.open[identity]
                read.data += beat_bytes(dut.s_axi_rdata_o)
                read.failed |= dut.s_axi_rresp_o.value != 0
                assert dut.s_axi_rlast_o.value == (len(read.data) == read.lines * BEAT)
                if dut.s_axi_rlast_o.value:
                    del self.open[identity]
                    free.append(identity)
                    self.read_times.append(now())
            if not asking or dut.s_axi_arready_o.value:
                asking = bool(self.unasked and free)
                dut.s_axi_arvalid_i.value = asking
                if asking:
                    identity, read = free.popleft(), self.unasked.popleft()
                    self.open[identity] = read
                    dut.s_axi_araddr_i.value = read.address
                    dut.s_axi_arlen_i.value = read.lines - 1
                    dut.s_axi_arid_i.value = identity
