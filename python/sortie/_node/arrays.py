"""Reducers for the arrays, tensors and data files that a forked process would inherit.

A forked process shares mapped memory with the script, so the script would see what a call writes
there. A copy would silently lose those writes. So a mapped file is mapped again, and other shared
memory is sent read-only.
"""

from __future__ import annotations

import contextlib
import importlib
import mmap
import os
import weakref
from typing import Any

#: The runner's copies of tensors that the script keeps in shared memory, each with torch's count of
#: its changes.
shared_tensors: dict[int, tuple[weakref.ref[Any], int]] = {}


def base_of(array: Any) -> Any:
    """Returns the array that owns the memory of a view."""
    while hasattr(array.base, "base"):
        array = array.base
    return array


def reduce_array(array: Any) -> Any:
    base = base_of(array)
    mode = getattr(base, "mode", None)
    if mode in ("r", "r+", "w+") and os.path.isfile(base.filename or ""):
        place = os.fspath(base.filename), "r" if mode == "r" else "r+", base.offset, base.nbytes
        return map_array, (type(array), place, *layout_in(base, array))
    memory = base.base.obj if isinstance(base.base, memoryview) else base.base
    # The shared arrays of multiprocessing are known by their `_wrapper`.
    is_mapped = isinstance(memory, mmap.mmap) and not hasattr(memory, "is_private")
    is_shared = is_mapped or hasattr(memory, "_wrapper")
    if is_shared and mode != "c" and array.flags.writeable:
        view = array.view()
        view.flags.writeable = False
        return read_only, (view,)
    plain = importlib.import_module("numpy").ndarray
    uses_plain_reducer = type(array).__reduce__ is plain.__reduce__
    if mode is None and uses_plain_reducer and getattr(array, "__dict__", None):
        return with_attributes, (array.view(plain), type(array), vars(array))
    return NotImplemented


def layout_in(base: Any, view: Any) -> tuple[Any, ...]:
    return view.shape, view.dtype, view.ctypes.data - base.ctypes.data, view.strides


def view_of(base: Any, shape: Any, dtype: Any, start: int, strides: Any) -> Any:
    memory = base.ravel("K").view("u1")
    return importlib.import_module("numpy").ndarray(shape, dtype, memory, start, strides)


def map_array(kind: type, place: tuple[str, str, int, int], *layout: Any) -> object:
    path, mode, offset, size = place
    numpy = importlib.import_module("numpy")
    mapped = numpy.memmap(path, "u1", mode, offset, (size,))
    array = view_of(mapped, *layout).view(kind)
    if kind is numpy.memmap:
        vars(array).update(vars(mapped))
    return array


def read_only(array: Any) -> object:
    array.flags.writeable = False
    return array


def with_attributes(array: Any, kind: type, attributes: dict[str, Any]) -> object:
    """Restores the attributes of a subclass, which NumPy's own pickle drops."""
    array = array.view(kind)
    vars(array).update(attributes)
    return array


def reduce_tensor(tensor: Any) -> Any:
    torch = importlib.import_module("torch")
    if tensor.layout != torch.strided or tensor.device.type != "cpu":
        return NotImplemented
    base = tensor._base
    is_view = base is not None and type(tensor) is torch.Tensor and base.dtype == tensor.dtype
    if is_view and not (
        base.requires_grad or tensor.requires_grad or tensor.is_conj() or tensor.is_neg()
    ):
        return torch.as_strided, (base, tensor.size(), tensor.stride(), tensor.storage_offset())
    if tensor.is_shared():
        return guard_tensor, tensor.__reduce_ex__(5)
    return NotImplemented


def content_of_tensor(tensor: Any) -> list[object] | None:
    """Returns what stands for a tensor in a hash, because a tensor's pickle holds an address."""
    if not tensor.is_quantized:
        with contextlib.suppress(RuntimeError):  # a sparse tensor has no such view
            flat = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous().reshape(-1)
            content = flat.view(importlib.import_module("torch").uint8).numpy()
            form = str(tensor.dtype), tuple(tensor.shape), str(tensor.device), tensor.requires_grad
            return [type(tensor), form, content, vars(tensor)]
    return None


def guard_tensor(make: Any, args: Any) -> object:
    tensor = make(*args)
    shared_tensors[id(tensor)] = weakref.ref(tensor), tensor._version
    return tensor


def check_shared_tensors() -> None:
    """Raises an error if a call has changed such a tensor, which cannot be made read-only."""
    for identity, (reference, version) in list(shared_tensors.items()):
        tensor = reference()
        if tensor is None:
            del shared_tensors[identity]
        elif tensor._version != version:
            raise RuntimeError(
                "a call has changed a tensor that the script keeps in shared memory, but calls get "
                "a copy of it, as they may run on other nodes; return the new values instead"
            )


def reduce_hdf5(node: Any) -> Any:
    file = node.file
    if file.mode != "r" or not os.path.isfile(file.filename):
        return NotImplemented
    name = None if type(node) is type(file) else node.name
    return open_hdf5, (os.path.abspath(file.filename), name)


def open_hdf5(path: str, name: str | None) -> object:
    file = importlib.import_module("h5py").File(path, "r")
    return file if name is None else file[name]


def reduce_npz(archive: Any) -> Any:
    if archive.zip is None or not archive.zip.filename:
        return NotImplemented
    path = os.path.abspath(archive.zip.filename)
    return importlib.import_module("numpy").load, (path, None, archive.allow_pickle)
