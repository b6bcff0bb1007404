"""What the compiler knows of each GPU."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    name: str
    generation: int  # of CDNA
    lds_bytes: int
    lds_banks: int
    lds_granule: int  # bytes in which a workgroup is given LDS


TARGETS = {
    target.name: target
    for target in (
        Target("gfx90a", generation=2, lds_bytes=64 * 1024, lds_banks=32, lds_granule=512),
        Target("gfx942", generation=3, lds_bytes=64 * 1024, lds_banks=32, lds_granule=512),
        Target("gfx950", generation=4, lds_bytes=160 * 1024, lds_banks=64, lds_granule=1280),
    )
}
