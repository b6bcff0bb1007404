"""The host's side of ROCm's hostcalls, through which `printf` and failed assertions reach the terminal.

A wave pops a packet from a stack of free ones, fills it, pushes it on a stack of ready ones, and spins until
the host clears its `control`. Each lane sends a message in pieces of up to seven qwords.
"""

import re
import struct
import sys
from collections.abc import Iterator

import numpy as np

from wavec.emulator.settings import Region
from wavec.errors import LaunchError

ARGUMENT_KIND = "hidden_hostcall_buffer"

_BUFFER = np.dtype([(name, "u8") for name in ("headers", "payloads", "doorbell", "free", "ready", "mask")])
_HEADER = np.dtype([("next", "u8"), ("lanes", "u8"), ("service", "u4"), ("control", "u4")])
_PRINTF = 2
_BEGIN, _END, _LENGTH_SHIFT, _ID_SHIFT = 1, 2, 5, 8  # of the first qword of a piece
_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|[ljztL])?([diouxXfFeEgGaAcsp%])")
_INTEGER_BITS = {"hh": 8, "h": 16, None: 32}


class Hostcalls:
    def __init__(self, waves: int, prints: bool) -> None:
        """Has a packet for each of the `waves` that may be running at once."""
        count = 1 << waves.bit_length()
        self._headers, self._payloads = np.zeros(count, _HEADER), np.zeros((count, 64, 8), np.uint64)
        self._headers["next"][1:] = np.arange(count - 1)  # packet 0 stands for none
        self._buffer, self._doorbell = np.zeros(1, _BUFFER), np.zeros(8, np.uint64)
        parts = self._headers, self._payloads, self._doorbell
        self._buffer[0] = (*(part.ctypes.data for part in parts), count - 1, 0, count - 1)
        self.address = self._buffer.ctypes.data
        self.regions = [
            Region(part.ctypes.data, part.nbytes, "the hostcall buffer") for part in (self._buffer, *parts)
        ]
        self.last_error = ""  # what was last printed to stderr
        self._messages: dict[int, bytes] = {}
        self._begun, self._prints = 0, prints

    def serve(self) -> bool:
        """Whether any packet was waiting. No wave may run meanwhile."""
        buffer, waiting = self._buffer[0], list[int]()
        pointer, buffer["ready"] = int(buffer["ready"]), 0
        while pointer and len(waiting) < len(self._headers):
            waiting.append(pointer % len(self._headers))
            pointer = int(self._headers["next"][waiting[-1]])
        for index in reversed(waiting):
            header = self._headers[index]
            if header["service"] != _PRINTF:
                raise LaunchError(
                    f"of hostcalls, the emulator serves printf, not service {header['service']}"
                )
            for lane in range(64):
                if int(header["lanes"]) >> lane & 1:
                    self._payloads[index, lane, 0] = self._receive(*self._payloads[index, lane].tolist())
            header["control"] = 0
        return bool(waiting)

    def _receive(self, descriptor: int, *qwords: int) -> int:
        """Gives the descriptor for the next piece or, after the last, the result of printf."""
        number, length = descriptor >> _ID_SHIFT, descriptor >> _LENGTH_SHIFT & 7
        if descriptor & _BEGIN:
            number = self._begun = self._begun + 1
        message = self._messages.pop(number, b"") + struct.pack(f"<{length}Q", *qwords[:length])
        if not descriptor & _END:
            self._messages[number] = message
            return number << _ID_SHIFT
        text = format_message(message[8:])
        if is_error := int.from_bytes(message[:8], "little") & 1:
            self.last_error = text.strip()
        if self._prints:
            (sys.stderr if is_error else sys.stdout).write(text)
        return len(text)


def format_message(message: bytes) -> str:
    """C's printf, on a format and its arguments. Each number is a qword; strings are padded to qwords."""
    qwords = (message[start : start + 8] for start in range(0, len(message), 8))
    return _CONVERSION.sub(lambda conversion: _convert(conversion, qwords), _string(qwords))


def _string(qwords: Iterator[bytes]) -> str:
    text = b""
    for qword in qwords:
        text += qword
        if 0 in qword:
            break
    return text.partition(b"\0")[0].decode(errors="replace")


def _integer(qwords: Iterator[bytes], bits: int = 32, signed: bool = True) -> int:
    return int.from_bytes(next(qwords, b"")[: bits // 8], "little", signed=signed)


def _convert(conversion: re.Match[str], qwords: Iterator[bytes]) -> str:
    flags, width, precision, length, kind = conversion.groups()
    if kind == "%":
        return kind
    width, precision = (str(_integer(qwords)) if part == "*" else part for part in (width, precision))
    limit = "" if precision is None or precision.startswith("-") else f".{precision}"
    value: object
    if kind == "s":
        value = _string(qwords)
    elif kind == "p":
        address = _integer(qwords, 64, signed=False)
        value, kind = hex(address) if address else "(nil)", "s"
    elif kind in "diouxXc":
        value = _integer(qwords, 8 if kind == "c" else _INTEGER_BITS.get(length, 64), signed=kind in "di")
    else:
        (real,) = struct.unpack("<d", next(qwords, bytes(8)))
        value, kind, limit = (real.hex(), "s", "") if kind in "aA" else (real, kind, limit)
    return f"%{flags}{width}{limit}{kind}" % value
