"""The Ethernet adapter alone, between the MAC's clock and the core's."""

import random
import struct
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge, Timer
from mac import NS_PER_BYTE, OVERHEAD, Collector, Mac, beats_of
from support import now, test, until

LENGTHS = [*range(42, 200), 1514, 4170, 4352]
# What scripts/test-board builds it with.
STORM_NS = 4 << 11


class Core:
    def __init__(self, dut: Any) -> None:
        self.dut = dut
        self.received = Collector(dut, "rx")

    async def listen(self) -> None:
        edge = RisingEdge(self.dut.clk_i)
        while True:
            await edge
            if self.dut.rx_valid_o.value:
                self.received.take_beat()

    async def send(
        self, frames: list[bytes], bad: bool = False, gaps: float = 0
    ) -> None:
        dut, edge = self.dut, RisingEdge(self.dut.clk_i)
        await edge
        for frame in frames:
            for data, keep, last in beats_of(frame):
                while random.random() < gaps:
                    dut.tx_valid_i.value = 0
                    await edge
                dut.tx_valid_i.value = 1
                dut.tx_data_i.value = data
                dut.tx_keep_i.value = keep
                dut.tx_last_i.value = last
                dut.tx_user_i.value = bad and last
                await edge
                while not dut.tx_ready_o.value:
                    await edge
        dut.tx_valid_i.value = 0


async def start(dut: Any) -> tuple[Core, Mac]:
    core, mac = Core(dut), Mac(dut)
    cocotb.start_soon(Clock(dut.clk_i, 4, "ns").start())
    dut.tx_valid_i.value = dut.rst_ni.value = 0
    await ClockCycles(dut.clk_i, 16)
    dut.rst_ni.value = 1
    cocotb.start_soon(core.listen())
    await mac.come_up()
    await until(lambda: dut.link_up_o.value)
    return core, mac


def frames_of(lengths: list[int]) -> list[bytes]:
    return [random.randbytes(length) for length in lengths]


def is_subsequence(some: list[bytes], of: list[bytes]) -> bool:
    rest = iter(of)
    return all(frame in rest for frame in some)


def pause(quanta: int, opcode: int = 1) -> bytes:
    addresses = bytes.fromhex("0180c2000001 020000000002")
    return (addresses + struct.pack(">3H", 0x8808, opcode, quanta)).ljust(60, b"\0")


@test
async def frames_leave_padded_and_without_gaps_and_bad_ones_never(dut: Any) -> None:
    core, mac = await start(dut)
    frames = frames_of(LENGTHS)
    for frame in frames:
        await core.send([frame], gaps=0.4)
        if random.random() < 0.2:
            await core.send(frames_of([random.choice((42, 64, 65, 4352))]), bad=True)
    await Timer(1000, "ns")
    assert mac.sent.good == [frame.ljust(60, b"\0") for frame in frames]
    assert not mac.sent.bad


@test
async def both_directions_keep_up_with_the_wire(dut: Any) -> None:
    core, mac = await start(dut)
    frames = frames_of([4170] * 12 + [1082] * 30)
    receiving = cocotb.start_soon(mac.receive(frames))
    await core.send(frames)
    await receiving
    await Timer(1000, "ns")
    assert mac.sent.good == frames and core.received.good == frames
    on_the_wire = sum(len(frame) + OVERHEAD for frame in frames[1:]) * NS_PER_BYTE
    assert mac.sent.times[-1] - mac.sent.times[0] < on_the_wire + 10


@test
async def frames_arrive_whole_or_not_at_all(dut: Any) -> None:
    core, mac = await start(dut)
    frames, damaged = frames_of([*LENGTHS, 9600]), frames_of([60, 64, 65, 2000])
    await mac.receive(frames)
    await mac.receive(damaged, bad=True)
    await Timer(1000, "ns")
    assert (core.received.good, core.received.bad) == (frames, damaged)

    core.received.good.clear()
    flood = frames_of([random.choice((65, 300, 4000)) for _ in range(150)])
    await mac.receive(flood, paced=False)
    await Timer(2500, "ns")
    assert 100 < len(core.received.good) < len(flood)
    assert is_subsequence(core.received.good, flood) and core.received.bad == damaged


@test
async def a_link_that_comes_and_goes_loses_only_whole_frames(dut: Any) -> None:
    core, mac = await start(dut)
    for trouble in 3 * ("cable", "fault", "reset", "stopped clock"):
        frames = frames_of([random.randrange(60, 3000) for _ in range(12)])
        sending = cocotb.start_soon(core.send(frames))
        receiving = cocotb.start_soon(mac.receive(frames))
        await Timer(random.randrange(200, 600), "ns")
        await mac.edge
        if trouble == "cable":
            dut.mac_aligned_i.value = 0
        elif trouble == "fault":
            dut.mac_remote_fault_i.value = 1
        else:
            receiving.kill()
            dut.mac_rx_valid_i.value = 0
            mac.set_resets(True)
        if trouble == "stopped clock":
            mac.clock.kill()
            # The core does not wait for it.
            await sending
            assert not dut.link_up_o.value
            mac.start_clock()
        await Timer(random.choice((5, 20, 300)), "ns")
        dut.mac_remote_fault_i.value = 0
        await mac.come_up()
        await until(lambda: sending.done() and receiving.done())
        await Timer(900, "ns")
        for side in (mac.sent, core.received):
            assert is_subsequence(side.good, frames) and not side.partial, trouble
            side.good.clear()

        await core.send(frames[:2])
        await mac.receive(frames[:2])
        await Timer(700, "ns")
        for side in (mac.sent, core.received):
            assert side.good == frames[:2], trouble
            side.good.clear()
    assert mac.sent.bad and core.received.bad


@test
async def a_pause_holds_frames_back_for_its_time(dut: Any) -> None:
    core, mac = await start(dut)

    async def delay_after(frames: list[bytes], bad: bool = False) -> float:
        await mac.receive(frames, bad)
        began, sent = now(), len(mac.sent.good)
        await Timer(60, "ns")
        await core.send(frames_of([60]))
        await until(lambda: len(mac.sent.good) > sent)
        return now() - began

    assert 400 * 5.12 < await delay_after([pause(400)]) < 400 * 5.12 + 100
    assert await delay_after([pause(0xFFFF), pause(0)]) < 150
    assert await delay_after([pause(400)], bad=True) < 150
    # Priority flow control is for the core to obey.
    assert await delay_after([pause(400, opcode=0x101)]) < 150
    assert core.received.good[-1] == pause(400, opcode=0x101)
    assert STORM_NS < await delay_after([pause(0xFFFF)]) < STORM_NS + 150
