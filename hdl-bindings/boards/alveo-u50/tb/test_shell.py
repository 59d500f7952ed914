"""The whole shell: the real boot ROM and firmware on the real core, under a root complex.

The card boots once, and each test enumerates it afresh.
"""

import random
import struct
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge, Timer
from cocotbext.pcie.core.tlp import CplStatus, Tlp, TlpType
from cocotbext.pcie.xilinx.us.tlp import Tlp_us
from flash_file import MAC, image
from host import HIGH, Host
from mac import Mac
from support import CONSTANTS, number, test, until

CARD_IP, PEER_IP = bytes([192, 0, 2, 1]), bytes([192, 0, 2, 7])
PEER_MAC = bytes.fromhex("020000000007")
# Of the host interface: an opcode, where the reply is in the status page, and the build ID.
SET_ADDRESS, REPLY, BUILD_ID = 1, 16, 8
IMAGE_BUILD_ID = 36 + 0x7C


def at(register: str) -> int:
    return CONSTANTS[f"BAR_{register}"]


async def start(dut: Any) -> Host:
    if not dut.hosted_i.value:
        dut.pcie_reset_i.value = 1
        await Timer(100, "ns")
        dut.pcie_reset_i.value = 0
        await Timer(1, "us")
        while not dut.booted_o.value:
            await Timer(10, "us")
        # Time for the firmware to start, which the host would otherwise spend polling.
        await Timer(200, "us")
        dut.hosted_i.value = 1
        await Timer(10, "ns")
    host = Host(dut)
    await host.enumerate()
    await host.enable_interrupts()
    await await_ready(host)
    return host


async def await_ready(host: Host) -> None:
    while await host.bar.read_dwords(at("RESET"), 3) != [0, 1, 0]:
        await Timer(2, "us")


async def set_address(host: Host) -> int:
    """Starts the command, and returns its sequence."""
    sequence = random.randrange(1, 1 << 16)
    arguments = struct.pack(
        "<3IQ", SET_ADDRESS, int.from_bytes(CARD_IP, "big"), 0, HIGH
    )
    await host.bar.write(at("COMMAND") + 4, arguments)
    await host.bar.write_dword(at("COMMAND"), sequence)
    return sequence


async def reply(host: Host) -> list[int]:
    """Its verdict, which is the sequence alone unless it was refused, and the zero behind that."""
    return list(await host.bar.read_dwords(at("STATUS") + REPLY, 2))


def with_checksum(header: bytes, offset: int) -> bytes:
    total = int.from_bytes(header + bytes(len(header) % 2), "big") % 0xFFFF or 0xFFFF
    return header[:offset] + struct.pack(">H", 0xFFFF - total) + header[offset + 2 :]


def echo(kind: int, data: bytes) -> bytes:
    return with_checksum(struct.pack(">2B3H", kind, 0, 0, 77, len(data)) + data, 2)


def ping(data: bytes) -> bytes:
    ip = struct.pack(">2B3H2BH", 0x45, 0, 28 + len(data), 0, 0, 64, 1, 0)
    packet = with_checksum(ip + PEER_IP + CARD_IP, 10) + echo(8, data)
    return (MAC + PEER_MAC + b"\x08\x00" + packet).ljust(60, b"\0")


@test
async def it_boots_from_flash_and_answers_a_command_with_an_interrupt(dut: Any) -> None:
    host = await start(dut)
    identity = [at("MAGIC"), at("HARDWARE_VERSION"), 1]
    assert await host.bar.read_dwords(at("ID"), 3) == identity
    assert await host.bar.read_qword(at("MAC")) == int.from_bytes(MAC, "big")
    build_id = number(image()[IMAGE_BUILD_ID:][:4])
    assert await host.bar.read_dword(at("STATUS") + BUILD_ID) == build_id

    sequence = await set_address(host)
    await until(lambda: host.interrupts == [0])
    assert await reply(host) == [sequence, 0]

    await host.mask_vector(0, True)
    sequence = await set_address(host)
    while await host.pending() != 1:
        await Timer(1, "us")
    assert await reply(host) == [sequence, 0] and host.interrupts == [0]
    await host.mask_vector(0, False)
    await until(lambda: host.interrupts == [0, 0])


@test
async def the_bar_takes_what_a_processor_may_send(dut: Any) -> None:
    host = await start(dut)
    # Words that can be read back, and wake no hart.
    scratch = at("COMMAND") + 0x100
    wanted = bytearray(random.randbytes(256))
    await host.bar.write(scratch, wanted)
    for words in (1, 2, 12, 13, 28, 29):
        wanted[4 : 4 + 4 * words] = data = random.randbytes(4 * words)
        await host.bar.write(scratch + 4, data)
    # Only the whole word of this counts.
    await host.bar.write(scratch + 201, b"abcdefghij")
    wanted[204:208] = b"defg"
    spans = [(offset, 32) for offset in range(0, 256, 32)]
    spans += [(offset, length) for offset in range(4) for length in (0, 1, 2, 3, 7)]
    for offset, length in spans:
        found = await host.bar.read(scratch + offset, length)
        assert found == wanted[offset : offset + length]

    request = Tlp()
    request.fmt_type = TlpType.MEM_READ
    request.set_addr_be(host.function.bar_addr[0] + scratch, 64)
    (answer,) = await host.root.perform_nonposted_operation(request)
    assert answer.status == CplStatus.CA
    # The model's root complex cannot route an atomic, so it is put straight on CQ.
    request.fmt_type, request.tag = TlpType.FETCH_ADD, 99
    request.set_data(bytes(4))
    host.block.cq_queue.put_nowait(Tlp_us(request))
    assert (await host.root.recv_cpl(99)).status == CplStatus.UR
    assert await host.bar.read(scratch, 4) == wanted[:4]


@test
async def pings_cross_both_adapters_before_and_after_a_function_reset(dut: Any) -> None:
    """A ping's data goes to host memory, and comes back from there."""
    host, mac = await start(dut), Mac(dut)
    await mac.come_up()
    await until(lambda: dut.link_led_o.value and not dut.no_link_led_o.value)
    for lengths in ((1, 63, 1472, 4096), (700,)):
        sequence = await set_address(host)
        while await reply(host) != [sequence, 0]:
            await Timer(1, "us")
        for length in lengths:
            data = random.randbytes(length)
            await mac.receive([ping(data[::-1])], bad=True)
            await mac.receive([ping(data)])
            await until(lambda: mac.sent.good)
            frame = mac.sent.good.pop()
            assert frame[:12] == PEER_MAC + MAC
            assert frame[34:] == echo(0, data).ljust(26, b"\0")
            assert data in host.memory[: at("SIZE")]
        if len(lengths) > 1:
            # This one is caught on its way.
            await mac.receive([ping(bytes(4096))])
            await host.reset_function()
            # The MAC's model is slow, and has nothing to do meanwhile.
            mac.clock.kill()
            await await_ready(host)
            mac.start_clock()
            assert await reply(host) == [0, 0]
            mac.sent.good.clear()
    assert dut.activity_led_o.value and not mac.sent.bad


@test
async def the_free_clock_reads_the_serial_number_and_starts_the_mac(dut: Any) -> None:
    cocotb.start_soon(Clock(dut.free_clk_i, 10, "ns").start(start_high=False))
    serial, register, resets, restarts = random.getrandbits(96), 0, [], []
    for cycle in range(1700):
        dut.started_i.value, dut.mac_aligned_i.value = cycle >= 50, cycle >= 1100
        reading, shifting = dut.dna_read_o.value, dut.dna_shift_o.value
        await FallingEdge(dut.free_clk_i)
        register = serial if reading else register >> 1 if shifting else register
        dut.dna_i.value = register & 1
        resets.append(int(dut.reset_o.value))
        restarts.append(int(dut.rx_reset_o.value))
    assert all(resets[2:170]) and not any(resets[190:])
    assert sum(restarts) == 2 * 128 and not any(restarts[1100:])

    # The serial number is shifted out low bit first, and divided by the CRC's polynomial.
    rest = int(f"{serial:096b}"[::-1], 2) << 40
    while rest >> 40:
        rest ^= 0x100_0482_0009 << rest.bit_length() - 41
    assert dut.mac_o.value == 0x02 << 40 | rest
