"""A plan tied to buffers of certain layouts, so that a run only allocates, patches addresses and launches."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from wavec.driver.library import library_program
from wavec.errors import LaunchError
from wavec.lazy import itemsize, np
from wavec.plans.buffers import Tensor, address_getter, allocator, library_of
from wavec.plans.nodes import Dataflow
from wavec.plans.stages import HostStage, KernelStage, Stage
from wavec.plans.views import BY_VALUE, WORKSPACE, TensorSpec, View
from wavec.runtime.arrays import Array, as_numpy, describe, is_torch_tensor, overlap
from wavec.runtime.hip.dispatch import Dispatch
from wavec.runtime.launch import Launch
from wavec.runtime.packing import Field, Packer
from wavec.runtime.scalars import POINTER
from wavec.runtime.selection import Selection
from wavec.runtime.streams import current_stream
from wavec.runtime.torch_internals import mark_written

Step = Callable[[list[int], int | None], object]  # takes the address of each buffer, and a GPU's stream


class Binding:
    """It keeps no buffer alive, and several threads may run it at once."""

    def __init__(
        self,
        dataflow: Dataflow,
        stages: Sequence[Stage],
        workspace_bytes: int,
        selection: Selection,
        buffers: Mapping[str, Tensor],
    ) -> None:
        given = {name: each if type(each) is int else describe(each) for name, each in buffers.items()}
        like = next(each for each in buffers.values() if type(each) is not int)
        self._device = device = describe(like).device
        needed = {name: value.spec for name, value in dataflow.outputs.items()}
        if workspace_bytes:
            needed[WORKSPACE] = TensorSpec((workspace_bytes,), "uint8")
        if WORKSPACE in buffers and len(describe(buffers[WORKSPACE]).span) < workspace_bytes:
            raise LaunchError(
                f"the workspace must have {workspace_bytes} bytes for buffers with these strides"
            )
        zeroed = any(op.leaves_gaps for op, _ in dataflow.applications)
        new = {name: spec for name, spec in needed.items() if name not in buffers}
        self._allocators = [allocator(like, spec, zeroed) for spec in new.values()]
        self._new_outputs = len(new) - (WORKSPACE in new)
        self._address = address_getter(like)
        self._names = [*buffers, *new]
        self._integers = [index for index, each in enumerate(buffers.values()) if type(each) is int]

        self.written = [index for index, name in enumerate(buffers) if dataflow.writes(name)]
        self._is_torch = is_torch_tensor(like)

        # Made-up addresses, far apart and aligned as the real ones are.
        arrays: dict[str, Any] = {}
        for index, name in enumerate(self._names, 1):
            real = given.get(name, Array(0, "uint8", (), (), device))
            if not isinstance(real, int):
                real = real._replace(address=index << 44 | real.address & 15, owner=None)
            arrays[name] = real
        self._steps = [] if device is not None else self._index_checks(dataflow)
        for stage in stages:
            if isinstance(stage, HostStage):
                self._steps.append(self._host_step(stage.function, stage.arguments))
            elif all(stage.grid):
                self._steps.append(self._kernel_step(stage, selection, arrays))
            else:
                self._kernel_step(stage, selection, arrays)  # only to compile it

    def run(self, addresses: list[int]) -> list[Tensor]:
        """Gives the outputs that it allocated. It changes `addresses`, which are the bound buffers'."""
        for index in self._integers:
            addresses[index] %= 2**64
        new = [*map(operator.call, self._allocators)]
        addresses += map(self._address, new)
        stream = None if self._device is None else current_stream(self._device)
        for step in self._steps:
            step(addresses, stream)
        return new[: self._new_outputs]

    def mark_written(self, buffers: Sequence[Tensor]) -> None:
        """Tells autograd of a run on these buffers, which are in the order of the bound ones."""
        if self._is_torch:
            mark_written([buffers[index] for index in self.written])

    def complete(self, buffers: list[Tensor]) -> dict[str, Tensor]:
        """These buffers, and new ones for the outputs and workspace that are not among them."""
        return dict(zip(self._names, [*buffers, *(allocate() for allocate in self._allocators)], strict=True))

    def _index_checks(self, dataflow: Dataflow) -> list[Step]:
        return [
            self._host_step(
                op.check_indices,
                {name: values[name].view(dataflow.inputs) for name in op.index_inputs},
            )
            for op, values in dataflow.applications
            if op.index_inputs
        ]

    def _host_step(self, function: Callable[[Mapping[str, Any]], None], views: Mapping[str, View]) -> Step:
        sources = [(name, view, self._names.index(view.buffer)) for name, view in views.items()]

        def step(addresses: list[int], stream: int | None) -> None:
            with np.errstate(all="ignore"):  # infinities and NaNs are results, as on a GPU
                function({name: _on_host(view, addresses[index]) for name, view, index in sources})

        return step

    def _kernel_step(self, stage: KernelStage, selection: Selection, arrays: Mapping[str, Any]) -> Step:
        assert selection.target
        launch = bind_stage(stage, selection.target, arrays)
        views = {name: view for name, view in stage.arguments.items() if isinstance(view, View)}
        sources = {name: (self._names.index(view.buffer), view.offset) for name, view in views.items()}
        if launch.on_device:
            return _enqueuing_step(launch, sources)
        patches = [(slot, *sources[name]) for slot, name in enumerate(launch.names) if name in sources]

        def step(addresses: list[int], stream: int | None) -> None:
            values = list(launch.values)
            for slot, index, offset in patches:
                values[slot] = addresses[index] + offset
            launch.run(values, selection)

        return step


def _enqueuing_step(launch: Launch, sources: Mapping[str, tuple[int, int]]) -> Step:
    """All but the addresses is packed once, here."""
    assert launch.device is not None
    fields = [Field(p.name, p.slot.offset, POINTER) for p in launch.binary.parameters if p.name in sources]
    packer = Packer(launch.kernel, launch.kernarg(), fields)
    enqueue = Dispatch(launch.kernel, launch.geometry, packer, launch.device).enqueue
    indices, offsets = zip(*(sources[field.name] for field in fields), strict=True)
    pick = operator.itemgetter(*indices, 0)  # the extra one makes it a tuple, whatever the count
    return lambda addresses, stream: enqueue([*map(operator.add, pick(addresses), offsets)], stream)


def bind_stage(stage: KernelStage, target: str, buffers: Mapping[str, Any]) -> Launch:
    """Compile a stage for these buffers, each an `Array` or an integer."""

    def argument(value: View | float | None) -> Any:
        if not isinstance(value, View):
            return value
        base = buffers[value.buffer]
        if value.by_value:
            return base % 2**64
        address = base.address + value.offset
        return base._replace(address=address, dtype=value.dtype, shape=value.shape, strides=value.strides)

    arguments = {name: argument(value) for name, value in stage.arguments.items()}
    return library_program(stage.kernel, target, stage.constants).bind(grid=stage.grid, **arguments)


def view_of(name: str, buffer: Tensor) -> View:
    if type(buffer) is int:
        return View.contiguous(name, BY_VALUE)
    array = describe(buffer)
    return View(name, array.dtype, tuple(array.shape), tuple(array.strides))


def device_of(buffers: Mapping[str, Tensor]) -> int | None:
    """The one GPU that all the buffers are on, or None for the host."""
    places = {
        name: (library_of(buffer).__name__, describe(buffer).device)
        for name, buffer in buffers.items()
        if type(buffer) is not int
    }
    if len(set(places.values())) > 1:
        found = ", ".join(
            f"{name} is {library}'s, on {'the host' if device is None else f'GPU {device}'}"
            for name, (library, device) in places.items()
        )
        raise LaunchError(f"the tensors must be of one library and in one place, but {found}")
    return next((device for _, device in places.values()), None)


def check_buffers(dataflow: Dataflow, backend: str, buffers: Mapping[str, Tensor]) -> None:
    specs = {name: view.spec for name, view in dataflow.inputs.items()}
    specs |= {name: value.spec for name, value in dataflow.outputs.items()}
    if missing := dataflow.inputs.keys() - buffers.keys():
        raise LaunchError(f"the plan needs a buffer for {', '.join(sorted(missing))}")
    if device_of(buffers) is not None and backend != "hip":
        raise LaunchError(f"the buffers are on a GPU, but the plan is for the {backend} back end")
    for name, buffer in buffers.items():
        view = view_of(name, buffer)
        if name not in (*specs, WORKSPACE):
            raise LaunchError(f"the plan has no tensor called {name}, only {', '.join(specs)}")
        if view.spec != specs.get(name, view.spec):
            shape, dtype = specs[name]
            raise LaunchError(
                f"{name} must be {dtype} of shape {shape}, not {view.dtype} of shape {view.shape}"
            )
        if name in dataflow.inputs:
            if dataflow.writes(name) and not describe(buffer).writable:
                raise LaunchError(f"{name} is written in place, but is read-only")
            repeats = any(size > 1 and not step for size, step in zip(view.shape, view.strides, strict=True))
            if repeats and all(view.shape) and dataflow.writes(name):
                raise LaunchError(f"{name} is written in place, but is broadcast, so its elements overlap")
        else:
            flat = view.reshape(math.prod(view.shape))
            is_contiguous = not view.by_value and flat and flat.strides == (itemsize(view.dtype),)
            if not (is_contiguous and describe(buffer).writable):
                raise LaunchError(f"{name} must be writable and contiguous")
            for other, shared in buffers.items():
                if other != name and type(shared) is not int and overlap(describe(buffer), describe(shared)):
                    raise LaunchError(f"{name} is written, but shares memory with {other}")
            if describe(buffer).address % 4 and 0 not in view.shape:  # atomics work on whole words
                raise LaunchError(f"{name} is written, so it must start at a multiple of 4 bytes")


def _on_host(view: View, address: int) -> Any:
    """A NumPy array over memory that the caller keeps alive."""
    if view.by_value:
        return address
    return as_numpy(Array(address + view.offset, view.dtype, view.shape, view.strides))
