"""A fake of the MATRIX ring's driver: a character device, created through CUSE, that writes its last frame to FILE.

Usage: everloop.py FILE
"""

import os
import struct
import subprocess
import sys
from pathlib import Path

OPEN, WRITE, RELEASE, CUSE_INIT = 14, 16, 18, 4096
REQUEST = struct.Struct("<IIQ24x")  # length, operation, id
WRITE_HEADER_BYTES, ENOSYS = 40, 38

frame_file = Path(sys.argv[1])
frame_file.write_bytes(b"")
Path("/run/udev/rules.d").mkdir(exist_ok=True)
Path("/run/udev/rules.d/everloop.rules").write_text('KERNEL=="matrixio_everloop", MODE="0666"\n')  # as the driver's is
subprocess.run("udevadm control --reload && modprobe cuse", shell=True, check=True)
cuse_descriptor = os.open("/dev/cuse", os.O_RDWR)
while request := os.read(cuse_descriptor, 1 << 20):
    _, operation, request_id = REQUEST.unpack_from(request)
    replies = {
        CUSE_INIT: struct.pack("<8I40x", 7, 31, 0, 0, 4096, 4096, 0, 0) + b"DEVNAME=matrixio_everloop\0",
        OPEN: bytes(16),
        RELEASE: b"",
    }
    if operation == WRITE:
        frame_file.write_bytes(data := request[REQUEST.size + WRITE_HEADER_BYTES :])
        replies[WRITE] = struct.pack("<I4x", len(data))
    reply = replies.get(operation, b"")
    os.write(
        cuse_descriptor,
        struct.pack("<IiQ", 16 + len(reply), 0 if operation in replies else -ENOSYS, request_id) + reply,
    )
