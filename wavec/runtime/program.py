"""What `wavec.compile` and `wavec.load` return."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from wavec.errors import LaunchError
from wavec.lazy import np
from wavec.runtime.arrays import Array, describe, is_array, is_torch_tensor
from wavec.runtime.binary import Binary
from wavec.runtime.geometry import Dimensions, Geometry
from wavec.runtime.guard import NUMBER_TYPES
from wavec.runtime.handles import new_handle
from wavec.runtime.launch import Launch, Report
from wavec.runtime.repeats import Repeats
from wavec.runtime.selection import Selection, current
from wavec.runtime.streams import stream_handle
from wavec.runtime.torch_internals import mark_written
from wavec.usage import LaunchUsageError

if TYPE_CHECKING:
    from wavec.emulator.settings import Settings

_IN_GRAPH = Report("torch")


class Program:
    """A kernel that is ready to launch. Subclasses hold one binary for each class of arguments."""

    def __init__(self, name: str, target: str, grid_takes_numbers: bool = False) -> None:
        self.name = name
        self.target = target
        self._grid_takes_numbers = grid_takes_numbers
        # Each launch, and which of its arguments are torch tensors that it writes.
        self._repeats: Repeats[tuple[Launch, list[int]]] = Repeats()
        self._handle = new_handle(self)

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)
        self._handle = new_handle(self)

    @property
    def binary(self) -> Binary:
        """The code for the usual arguments."""
        raise NotImplementedError

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """The names of a launch's arguments, in order."""
        return tuple(parameter.name for parameter in self.binary.parameters)

    @cached_property
    def defaults(self) -> Mapping[str, object]:
        """The values of the arguments that a launch may leave out."""
        return {}

    @property
    def asm(self) -> str:
        return self.binary.asm

    @property
    def hsaco(self) -> bytes:
        return self.binary.hsaco

    @property
    def stats(self) -> dict[str, Any]:
        return self.binary.stats

    def launch(
        self,
        /,
        *args: Any,
        grid: Dimensions | None = None,
        block: Dimensions | None = None,
        lds_bytes: int = 0,
        stream: Any = None,
        settings: "Settings | None" = None,
        **named: Any,
    ) -> Report:
        """Runs the kernel, which writes its arrays in place.

        `grid` counts workgroups. `stream` is a HIP stream handle or a torch stream, and by default torch's
        current one. `settings` are the emulator's.
        """
        if (torch := sys.modules.get("torch")) and torch.compiler.is_compiling():
            if stream is None and settings is None:
                import wavec.runtime.torch_launch as torch_launch

                if torch_launch.is_traced(*args, *named.values()):
                    torch_launch.launch(self._handle, args, named, grid, block, lds_bytes)
                    return _IN_GRAPH
            if torch.compiler.is_dynamo_compiling():
                untraced: Callable[..., Report] = torch.compiler.disable(self.launch)
                geometry = {"grid": grid, "block": block, "lds_bytes": lds_bytes}
                return untraced(*args, **geometry, stream=stream, settings=settings, **named)
        if stream is not None:
            stream = stream_handle(stream)
        if named and (*named,) == self.parameters[len(args) :]:
            args = (*args, *named.values())
        elif named or len(args) != len(self.parameters):
            args = args if self._is_raw(args) else self.arrange(args, named)
        numbers_matter = grid is None and self._grid_takes_numbers
        numbers = tuple(arg for arg in args if type(arg) in NUMBER_TYPES) if numbers_matter else ()
        found, values = self._repeats.find((grid, block, lds_bytes, numbers), args)
        if found is None:
            args = tuple(_import(arg, stream) for arg in args)
            grid, block = (tuple(each) if isinstance(each, list) else each for each in (grid, block))
            found, values = self._repeats.find((grid, block, lds_bytes, numbers), args)
        if found is not None:
            launch, written = found
            mark_written([*map(args.__getitem__, written)])
            return launch.run(values, None, stream)
        # `args` keeps the arrays alive for now; a remembered launch must not.
        borrowed = [
            value._replace(owner=None) if isinstance(value, Array) else value
            for value in self._describe(args)
        ]
        launch = self.bind(*borrowed, grid=grid, block=block, lds_bytes=lds_bytes)
        slots = zip((i for i, arg in enumerate(args) if is_array(arg)), launch.arrays, strict=False)
        written = [i for i, slot in slots if slot in launch.written and is_torch_tensor(args[i])]
        if launch.on_device:
            self._repeats.remember((grid, block, lds_bytes, numbers), args, (launch, written), launch.written)
        mark_written([args[i] for i in written])
        return launch.run(None, None if settings is None else _with_settings(settings), stream)

    def bind(
        self,
        /,
        *args: Any,
        grid: Dimensions | None = None,
        block: Dimensions | None = None,
        lds_bytes: int = 0,
        **named: Any,
    ) -> Launch:
        """Makes every check that `launch` makes, and compiles what it would, but runs nothing."""
        if self._is_raw(args):
            arrays = {f"array{index}": describe(array) for index, array in enumerate(args[1:])}
            geometry = Geometry.checked(self.binary.kernel, grid, block, lds_bytes)
            return Launch(self.binary, arrays, geometry, raw=args[0])
        arguments = dict(zip(self.parameters, self._describe(self.arrange(args, named)), strict=True))
        binary = self.binary_for(arguments)
        grid = self.declared_grid(arguments) if grid is None else grid
        return Launch(binary, arguments, Geometry.checked(binary.kernel, grid, block, lds_bytes))

    def binary_for(self, arguments: Mapping[str, object]) -> Binary:
        return self.binary

    def declared_grid(self, arguments: Mapping[str, object]) -> Dimensions | None:
        return None

    def __repr__(self) -> str:
        return f"<wavec program {self.name} for {self.target}>"

    def _is_raw(self, args: Sequence[object]) -> bool:
        return False

    def resolved(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple["Program", Sequence[Any]]:
        """The program that serves a call, and its arguments in order, none of which is a list."""
        return self, self.arrange(args, named)

    def arrange(self, args: Sequence[object], named: Mapping[str, object]) -> tuple[object, ...]:
        """One value for each parameter, in order."""
        rest = self.parameters[len(args) :]
        given = {**self.defaults, **named}
        is_known = len(args) <= len(self.parameters) and all(map(rest.__contains__, named))
        if not (is_known and all(map(given.__contains__, rest))):
            raise self._wrong_call(len(args), named)
        return *args, *map(given.__getitem__, rest)

    def _wrong_call(self, count: int, named: Mapping[str, object]) -> LaunchUsageError:
        names = self.parameters
        problems = [
            *[f"got {count}"] * (count > len(names)),
            *(f"has no argument {name}" for name in named if name not in names),
            *(f"got {name} twice" for name in named if name in names[:count]),
            *(f"got no {name}" for name in names[count:] if name not in named and name not in self.defaults),
        ]
        return LaunchUsageError(
            f"{self.name} takes {len(names)} arguments ({', '.join(names)}), but {problems[0]}"
        )

    def _describe(self, args: Sequence[object]) -> list[object]:
        described = list(args)
        for index, value in enumerate(args):
            try:
                described[index] = describe(value) if is_array(value) else value
            except LaunchError as error:
                name = index + 1 if self._is_raw(args) else self.parameters[index]
                raise LaunchError(f"argument {name} of {self.name}: {error.message}") from None
        return described


class FixedProgram(Program):
    """A program with one binary: an MLIR kernel, or a loaded file."""

    def __init__(self, binary: Binary) -> None:
        super().__init__(binary.kernel.name, binary.kernel.target)
        self._binary = binary

    @property
    def binary(self) -> Binary:
        return self._binary

    def _is_raw(self, args: Sequence[object]) -> bool:
        """Whether the first argument is the whole argument block, not a structure passed by value."""
        if not (args and isinstance(args[0], bytes) and all(map(is_array, args[1:]))):
            return False
        parameters = self.binary.parameters
        return len(args) != len(parameters) or len(args[0]) != parameters[0].slot.size

    def arrange(self, args: Sequence[object], named: Mapping[str, object]) -> tuple[object, ...]:
        """A DSL kernel that was compiled with None for a tensor has no slot for it."""
        if len(args) > len(self.parameters) and all(p.slot.type_name for p in self.binary.parameters):
            args = [arg for arg in args if arg is not None]
        return super().arrange(args, named)


def _with_settings(settings: "Settings") -> Selection:
    from wavec.emulator.settings import Settings

    if not isinstance(settings, Settings):
        raise LaunchError(f"settings must be a wavec.emulator.settings.Settings, not {settings!r}")
    return current()._replace(settings=settings)


def _import(value: object, stream: int | None) -> object:
    """DLPack arrays are exported once for each launch, on its stream."""
    is_foreign = hasattr(value, "__dlpack__") and not (
        is_torch_tensor(value) or isinstance(value, np.ndarray)
    )
    return describe(value, stream) if is_foreign else value
