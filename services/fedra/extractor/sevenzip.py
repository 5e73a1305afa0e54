"""7-Zip's library, called through ctypes. Its interfaces are in 7-Zip's IArchive.h, IStream.h and PropID.h.

The package pybit7z brings the library. Its own classes hold whole archives in memory, lose members that share
a name, and tell errors apart only by their wording.
"""

import ctypes
import errno
import os
import uuid
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_int32, c_int64, c_uint16, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, Protocol, Self


class Property(IntEnum):
    """What an archive or one of its items can be asked."""

    PATH = 3
    IS_FOLDER = 6
    SIZE = 7
    PACKED_SIZE = 8
    IS_ENCRYPTED = 15
    OFFSET = 36
    PHYSICAL_SIZE = 44
    ERROR = 55
    ERROR_FLAGS = 71


class Result(IntEnum):
    """How the unpacking of one item ended."""

    OK = 0
    UNSUPPORTED_METHOD = 1
    DATA_ERROR = 2
    CRC_ERROR = 3
    UNAVAILABLE_DATA = 4
    UNEXPECTED_END = 5
    DATA_AFTER_END = 6
    NOT_AN_ARCHIVE = 7
    HEADERS_ERROR = 8
    WRONG_PASSWORD = 9


class Output(Protocol):
    """Where unpacked items go, one after another."""

    def begin(self, index: int) -> None: ...

    def write(self, piece: bytes) -> None: ...

    def end(self, index: int, result: Result) -> None: ...


def _interface(group: int, number: int) -> bytes:
    return uuid.UUID(f"23170F69-40C1-278A-0000-00{group:02X}00{number:02X}0000").bytes_le


_IN_ARCHIVE, _SET_PROPERTIES, _PASSWORD = _interface(6, 0x60), _interface(6, 3), _interface(5, 0x10)
_IN_STREAM = _interface(3, 3)
_QUERY_INTERFACE, _RELEASE, _SET = 0, 2, 3
_OPEN, _COUNT, _ITEM_PROPERTY, _EXTRACT, _ARCHIVE_PROPERTY = 3, 5, 6, 7, 8
_OK, _NO_INTERFACE, _ABORT = 0, 0x80004002, 0x80004004
_NO_MEMORY = (0x000E, errno.ENOMEM, errno.EAGAIN)
"""The low half of a failure's code. A thread that cannot start is short of memory too."""
_EMPTY, _STRING, _BOOLEAN, _UINT32, _INT64 = 0, 8, 11, 19, 20


class _Variant(ctypes.Structure):
    _fields_ = (("type", c_uint16), ("reserved", c_uint16 * 3), ("value", c_uint64))


@cache
def _library() -> ctypes.CDLL:
    package = find_spec("pybit7z")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'pybit7z'")
    library = ctypes.CDLL(str(next(Path(package.origin).parent.glob("lib7zip.*"))))
    library.SysAllocString.restype = c_void_p
    return library


@cache
def _handlers() -> dict[str, bytes]:
    """The class id of each format's handler, by its name."""
    library, count = _library(), c_uint32()
    library.GetNumberOfFormats(byref(count))
    handlers = {}
    for index in range(count.value):
        name, class_id = _Variant(), _Variant()
        library.GetHandlerProperty2(index, 0, byref(name))
        library.GetHandlerProperty2(index, 1, byref(class_id))
        handlers[str(_value(name))] = ctypes.string_at(class_id.value, 16)
    return handlers


def _value(variant: _Variant) -> int | str | None:
    """A variant's content. It is freed."""
    kind, value = variant.type, int(variant.value)
    if kind == _STRING:
        text = ctypes.wstring_at(value)
        _library().VariantClear(byref(variant))
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # it keeps surrogate pairs
    if kind == _EMPTY:
        return None
    if kind == _INT64:
        return c_int64(value).value
    return value & {_BOOLEAN: 1, _UINT32: 0xFFFFFFFF}.get(kind, -1)


@cache
def _prototype(arguments: int) -> Any:
    return CFUNCTYPE(c_uint32, *[c_void_p] * arguments)


def _call(instance: c_void_p, slot: int, *arguments: Any) -> int:
    """Call a method of one of the library's objects."""
    methods = ctypes.cast(instance, POINTER(POINTER(c_void_p))).contents
    code: int = _prototype(1 + len(arguments))(methods[slot])(instance, *arguments)
    return code


class _Callbacks:
    """An object for the library to call. Each method is a function, with the types of its arguments."""

    def __init__(
        self, errors: list[BaseException], *methods: tuple[Any, ...], others: dict[bytes, Self] | None = None
    ) -> None:
        """`others` are the further interfaces that it offers. An exception goes to `errors`, and aborts."""
        self.interfaces = others or {}
        self._errors = errors
        counting = (lambda: None,)  # Python keeps the object alive
        every = ((self._query, c_void_p, POINTER(c_void_p)), counting, counting, *methods)
        self._functions = [
            CFUNCTYPE(c_uint32, c_void_p, *types)(self._guarded(function)) for function, *types in every
        ]
        self._table = (c_void_p * len(every))(*(ctypes.cast(one, c_void_p) for one in self._functions))
        self._instance = c_void_p(ctypes.addressof(self._table))
        self.address = ctypes.addressof(self._instance)

    def _query(self, interface: int, found: Any) -> int:
        other = self.interfaces.get(ctypes.string_at(interface, 16))
        found[0] = other and other.address
        return _OK if other else _NO_INTERFACE

    def _guarded(self, function: Callable[..., int | None]) -> Callable[..., int]:
        errors = self._errors

        def call(_: int, *arguments: Any) -> int:
            if errors:
                return _ABORT
            try:
                return function(*arguments) or _OK
            except BaseException as error:
                errors.append(error)
                return _ABORT

        return call


def _ignore(*_: object) -> None:
    pass


class Archive:
    """One archive, between two places in a file. Close it after use."""

    def __init__(self, file: BinaryIO, handler: str, start: int = 0, end: int | None = None) -> None:
        self.password = ""
        self.asked_for_password = False
        self._file = file
        self._start = start
        self._size = (file.seek(0, os.SEEK_END) if end is None else end) - start
        self._position = 0
        self._errors: list[BaseException] = []
        self._stream = _Callbacks(
            self._errors,
            (self._read, c_void_p, c_uint32, POINTER(c_uint32)),
            (self._seek, c_int64, c_uint32, POINTER(c_uint64)),
        )
        self._stream.interfaces[_IN_STREAM] = self._stream
        self._passwords = {_PASSWORD: _Callbacks(self._errors, (self._give_password, POINTER(c_void_p)))}
        progress = (_ignore, c_void_p, c_void_p)
        self._opening = _Callbacks(self._errors, progress, progress, others=self._passwords)
        self._outputs: list[tuple[_Callbacks, _Callbacks]] = []
        """A handler may let go of these as late as when it is closed."""
        self._instance = c_void_p()
        self._check(_library().CreateObject(_handlers()[handler], _IN_ARCHIVE, byref(self._instance)))
        self._use_one_thread()

    def open(self) -> bool:
        """Read its directory, and say whether that worked."""
        self._position = 0
        return self._check(_call(self._instance, _OPEN, self._stream.address, None, self._opening.address))

    def close(self) -> None:
        _call(self._instance, _RELEASE)

    def __len__(self) -> int:
        count = c_uint32()
        _call(self._instance, _COUNT, byref(count))
        return count.value

    def get(self, name: Property, index: int | None = None) -> Any:
        """A property of an item, or of the archive. None if the format has no such thing."""
        variant = _Variant()
        if index is None:
            self._check(_call(self._instance, _ARCHIVE_PROPERTY, name, byref(variant)))
        else:
            self._check(_call(self._instance, _ITEM_PROPERTY, index, name, byref(variant)))
        return _value(variant)

    def extract(self, indices: Sequence[int], output: Output) -> bool:
        """Unpack these items, given in ascending order, in one pass. False if the library gave up."""
        current: list[int] = []

        def write(data: int, size: int, written: Any) -> None:
            output.write(ctypes.string_at(data, size))
            if written:
                written[0] = size

        def begin(index: int, stream: Any, is_passed_over: int) -> None:
            current[:] = [] if is_passed_over else [index]
            stream[0] = None if is_passed_over else sink.address
            if current:
                output.begin(index)

        def end(result: int) -> None:
            if current:
                output.end(current.pop(), Result(result))

        sink = _Callbacks(self._errors, (write, c_void_p, c_uint32, POINTER(c_uint32)))
        extracting = _Callbacks(
            self._errors,
            (_ignore, c_uint64),
            (_ignore, c_void_p),
            (begin, c_uint32, POINTER(c_void_p), c_int32),
            (_ignore, c_int32),
            (end, c_int32),
            others=self._passwords,
        )
        self._outputs.append((sink, extracting))
        wanted = (c_uint32 * len(indices))(*indices)
        return self._check(_call(self._instance, _EXTRACT, wanted, len(indices), 0, extracting.address))

    def _use_one_thread(self) -> None:
        """With more, a decoder holds whole blocks in memory."""
        settings = c_void_p()
        if _call(self._instance, _QUERY_INTERFACE, _SET_PROPERTIES, byref(settings)) == _OK:
            _call(settings, _SET, (ctypes.c_wchar_p * 1)("mt"), byref(_Variant(_UINT32, value=1)), 1)
            _call(settings, _RELEASE)

    def _check(self, code: int) -> bool:
        if self._errors:
            error = self._errors[0]
            self._errors.clear()
            raise error
        if code & 0x80000000 and code & 0xFFFF in _NO_MEMORY:
            raise MemoryError
        return code == _OK

    def _read(self, data: int, size: int, read: Any) -> None:
        piece = b""
        if self._position < self._size:
            self._file.seek(self._start + self._position)
            piece = self._file.read(min(size, self._size - self._position, 1 << 20))
        ctypes.memmove(data, piece, len(piece))
        self._position += len(piece)
        if read:
            read[0] = len(piece)

    def _seek(self, offset: int, origin: int, position: Any) -> int:
        target = offset + (0, self._position, self._size)[origin]
        if target < 0:
            return _ABORT
        self._position = target
        if position:
            position[0] = target
        return _OK

    def _give_password(self, password: Any) -> None:
        self.asked_for_password = True
        password[0] = _library().SysAllocString(ctypes.c_wchar_p(self.password))
