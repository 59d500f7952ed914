"""Prints a flash for `$readmemh`, with the firmware confirmed in slot A. It follows docs/flash.md."""

import struct
import zlib
from pathlib import Path

MAC = bytes.fromhex("06123456789a")
JOURNAL, SLOT_A = 0, 0x40000
LAYOUT, EMPTY, CONFIRMED = 1, 0, 3


def image() -> bytes:
    return Path("ferronic.img").read_bytes()


if __name__ == "__main__":
    record = struct.pack("<4sH2BI6sB9x", b"FEJR", LAYOUT, CONFIRMED, EMPTY, 1, MAC, 0)
    record += struct.pack("<I", zlib.crc32(record))
    for offset, contents in ((JOURNAL, record), (SLOT_A, image())):
        print(f"@{offset:x}", contents.hex("\n"), sep="\n")
