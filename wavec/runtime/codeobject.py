"""Reads AMDGPU code objects from any compiler: the ELF file, its kernels' metadata and its line table."""

import bisect
import io
import posixpath
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import msgpack

from wavec.errors import Error, LaunchError, Location
from wavec.remarks import Remark, decode_remarks
from wavec.targets import TARGET_NAMES

if TYPE_CHECKING:
    from elftools.elf.elffile import ELFFile

Triple = tuple[int, int, int]

DESCRIPTOR_BYTES = 64
MAX_BLOCK_THREADS = 1024
_MAX_IMAGE_BYTES = 1 << 30
_MAX_KERNARG_BYTES = 1 << 20

_HEADER = struct.Struct("<4sBBxBB7xHH20xQI6xHH2x")
_SEGMENT_TABLE = struct.Struct("<32xQ14xHH")  # in the header: its offset, an entry's size, and their count
_SEGMENT = struct.Struct("<I4xQ16xQ")  # type, offset and size
_NOTE = struct.Struct("<III")  # the sizes of its owner and its contents, and its type
_NOTE_SEGMENT = 4
_MACHINE_AMDGPU = 224
_SHARED_OBJECT = 3
_OLDEST_ABI = 1  # code object version 3, the first with MessagePack metadata
_METADATA_NOTE = 32
_TARGETS = {0x3F: "gfx90a", 0x4C: "gfx942", 0x4F: "gfx950"}  # by the low byte of e_flags
_ENTRY_OFFSET = struct.Struct("<16xq")


class Argument(NamedTuple):
    """One slot of a kernel's argument block."""

    name: str  # empty if the compiler gave none
    offset: int
    size: int
    kind: str  # `.value_kind`: by_value, global_buffer, hidden_block_count_x, ...
    type_name: str = ""
    is_const: bool = False
    is_restrict: bool = False


class Kernel:
    """One kernel of a code object."""

    def __init__(self, code_object: "CodeObject", metadata: Mapping[str, Any]) -> None:
        self.code_object = code_object
        self.metadata = metadata
        self.target = code_object.target
        self.name: str = metadata[".name"]
        self.symbol: str = metadata[".symbol"].removesuffix(".kd")
        self.arguments = tuple(_argument(entry) for entry in metadata.get(".args", ()))
        self.kernarg_bytes: int = max(
            [metadata[".kernarg_segment_size"], *(slot.offset + slot.size for slot in self.arguments)]
        )
        self.max_block_threads: int = metadata.get(".max_flat_workgroup_size", MAX_BLOCK_THREADS)
        required = metadata.get(".reqd_workgroup_size", (0, 0, 0))
        self.block: Triple | None = (required[0], required[1], required[2]) if all(required) else None
        self.lds_bytes = int(metadata[".group_segment_fixed_size"])
        self.scratch_bytes = int(metadata[".private_segment_fixed_size"])
        if self.kernarg_bytes > _MAX_KERNARG_BYTES or any(slot.offset < 0 for slot in self.arguments):
            raise ValueError(f"the arguments of {self.name} lie out of range")

    @cached_property
    def descriptor_address(self) -> int:
        return self.code_object.symbol(f"{self.symbol}.kd").address

    @cached_property
    def descriptor(self) -> bytes:
        return self.code_object.read(self.descriptor_address, DESCRIPTOR_BYTES)

    @cached_property
    def entry(self) -> int:
        """The address of the first instruction."""
        offset: int = _ENTRY_OFFSET.unpack_from(self.descriptor)[0]
        return self.descriptor_address + offset

    @cached_property
    def code(self) -> bytes:
        """The instructions from `entry` on."""
        return self.code_object.read(self.entry, self.code_object.function_end(self.entry) - self.entry)

    @cached_property
    def remarks(self) -> tuple[Remark, ...]:
        """Where its compiler had to take a slow path."""
        return decode_remarks(self.metadata)

    def location(self, address: int) -> Location | None:
        """The source position of the instruction at `address`, if the file has a line table."""
        index = bisect.bisect_right(self.code_object.lines, address, key=lambda row: row[0])
        return self.code_object.lines[index - 1][1] if index else None


class Symbol(NamedTuple):
    address: int
    size: int
    is_function: bool


class CodeObject:
    """A linked code object. `name` is what errors call it."""

    def __init__(self, data: bytes, name: str = "<code object>") -> None:
        self.data = data
        self.name = name
        self.target = self._check_header()
        with self._reading():
            self.kernels = {entry[".name"]: Kernel(self, entry) for entry in self._described_kernels()}

    def kernel(self, name: str | None = None) -> Kernel:
        """The kernel of this name, or the only one."""
        if name is None and len(self.kernels) == 1:
            return next(iter(self.kernels.values()))
        if name is not None and name in self.kernels:
            return self.kernels[name]
        problem = "name a kernel, as FILE:KERNEL" if name is None else f"there is no kernel {name}"
        raise self._error(f"{problem}; the file has {', '.join(self.kernels) or 'none'}")

    @cached_property
    def image(self) -> bytes:
        """The loaded segments, indexed by address."""
        with self._reading():
            segments = list(self._elf.iter_segments("PT_LOAD"))
            size = max(segment["p_vaddr"] + segment["p_memsz"] for segment in segments)
            if size > _MAX_IMAGE_BYTES:
                raise self._error(f"the segments span {size} bytes, over the limit of {_MAX_IMAGE_BYTES}")
            image = bytearray(size)
            for segment in segments:
                start = segment["p_vaddr"]
                memoryview(image)[start : start + segment["p_filesz"]] = segment.data()
        return bytes(image)

    @cached_property
    def symbols(self) -> dict[str, Symbol]:
        with self._reading():
            return {
                entry.name: Symbol(entry["st_value"], entry["st_size"], entry["st_info"].type == "STT_FUNC")
                for table in self._sections("SHT_DYNSYM")
                for entry in table.iter_symbols()
            }

    def symbol(self, name: str) -> Symbol:
        if name not in self.symbols:
            raise self._error(f"the metadata names the symbol {name}, which the file does not define")
        return self.symbols[name]

    def read(self, address: int, size: int) -> bytes:
        if not 0 <= address <= address + size <= len(self.image):
            raise self._error(f"damaged code object: address {address:#x} is outside its segments")
        return self.image[address : address + size]

    def function_end(self, entry: int) -> int:
        """Where the function at `entry` ends. Hand-written assembly often leaves its size unset."""
        functions = [symbol for symbol in self.symbols.values() if symbol.is_function]
        ends = [symbol.address for symbol in functions if symbol.address > entry]
        ends += [entry + symbol.size for symbol in functions if symbol.address == entry and symbol.size]
        with self._reading():
            for section in self._sections("SHT_PROGBITS"):
                if 0 <= entry - section["sh_addr"] < section["sh_size"] and section["sh_addr"]:
                    return min([int(section["sh_addr"] + section["sh_size"]), *ends])
        raise self._error(f"damaged code object: the entry point {entry:#x} is outside its code")

    @cached_property
    def lines(self) -> list[tuple[int, Location | None]]:
        """The line table, sorted. A row holds until the next one."""
        if not self._elf.has_section(".debug_line"):
            return []
        rows: dict[int, Location | None] = {}
        with self._reading():
            for program in _line_programs(self._elf):
                files = _file_names(program.header)
                for state in (entry.state for entry in program.get_entries() if entry.state):
                    if state.end_sequence:
                        rows.setdefault(state.address, None)
                    else:
                        place = Location(files[state.file], state.line, state.column or 1)
                        rows[state.address] = place if state.line else None
        return sorted(rows.items(), key=lambda row: row[0])

    @cached_property
    def _elf(self) -> "ELFFile":
        from elftools.elf.elffile import ELFFile  # slow to import, and a launch on a GPU does without it

        return ELFFile(io.BytesIO(self.data))

    def _sections(self, kind: str) -> Iterator[Any]:
        return self._elf.iter_sections(kind)

    def _check_header(self) -> str:
        if not self.data.startswith(b"\x7fELF"):
            bundled = self.data.startswith((b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"))
            raise self._error(
                "this is an offload bundle: extract its code object with clang-offload-bundler --unbundle"
                if bundled
                else "not a code object: it does not start as an ELF file does"
            )
        if len(self.data) < _HEADER.size:
            raise self._error("the code object is truncated")
        *_, abi, kind, machine, table, flags, entry_size, entries = _HEADER.unpack_from(self.data)
        if machine != _MACHINE_AMDGPU:
            raise self._error(f"this ELF file is for machine {machine}, not for an AMD GPU")
        if table + entry_size * entries > len(self.data):
            raise self._error("the code object is truncated")
        if kind != _SHARED_OBJECT:
            raise self._error("this object file is not linked: link it with ld.lld -shared")
        if abi < _OLDEST_ABI:
            raise self._error("code objects before version 3 are not supported")
        if flags & 0xFF not in _TARGETS:
            raise self._error(f"compiled for GPU number {flags & 0xFF:#x}, not {', '.join(TARGET_NAMES)}")
        return _TARGETS[flags & 0xFF]

    def _described_kernels(self) -> Any:
        for owner, kind, contents in _notes(self.data):
            is_metadata = (owner, kind) == (b"AMDGPU\0", _METADATA_NOTE)
            if is_metadata and (kernels := msgpack.unpackb(contents).get("amdhsa.kernels")):
                return kernels
        raise self._error("the code object describes no kernel: it has no .amdgpu_metadata")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Exception as error:  # the parsers raise anything at all on bad bytes
            raise self._error(f"damaged code object ({type(error).__name__}: {error})") from error

    def _error(self, message: str) -> LaunchError:
        return LaunchError(message, Location(self.name, 1))


def _notes(data: bytes) -> Iterator[tuple[bytes, int, bytes]]:
    """Each note's owner, type and contents. Importing elftools takes a fifth as long as a small compile."""
    table, entry_size, entries = _SEGMENT_TABLE.unpack_from(data)
    for index in range(entries):
        segment, position, size = _SEGMENT.unpack_from(data, table + index * entry_size)
        end = position + size
        while segment == _NOTE_SEGMENT and position + _NOTE.size <= end:
            owner_size, contents_size, kind = _NOTE.unpack_from(data, position)
            owner = position + _NOTE.size
            contents = owner + (owner_size + 3 & -4)
            position = contents + (contents_size + 3 & -4)
            yield data[owner : owner + owner_size], kind, data[contents : contents + contents_size]


def _argument(entry: Mapping[str, Any]) -> Argument:
    return Argument(
        entry.get(".name", ""),
        entry[".offset"],
        entry[".size"],
        entry[".value_kind"],
        entry.get(".type_name", ""),
        entry.get(".is_const", False),
        entry.get(".is_restrict", False),
    )


def _line_programs(elf: "ELFFile") -> Iterator[Any]:
    """Walks `.debug_line` itself: assembly with only `.loc` directives has no unit that points there."""
    dwarf: Any = elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
    offset = 0
    while offset < dwarf.debug_line_sec.size:
        program = dwarf._parse_line_program_at_offset(offset, dwarf.structs)
        yield program
        offset = program.program_end_offset


def _file_names(header: Any) -> dict[int, str]:
    first = 0 if header.version >= 5 else 1
    folders = {number: path for number, path in enumerate(header.include_directory, first) if path != b"."}
    return {
        number: posixpath.join(folders.get(entry.dir_index, b""), entry.name).decode(errors="replace")
        for number, entry in enumerate(header.file_entry, first)
    }
