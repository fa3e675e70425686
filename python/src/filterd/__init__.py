"""Filters in this process or on a daemon: keys go in, and NumPy arrays of answers come out."""

from ._client import Client, Filter
from ._errors import (
    Error,
    FilterLostError,
    FilterReplacedError,
    NoSuchFilterError,
    ShardError,
    WriteError,
)
from ._interface import BaseClient, BaseFilter, GroupAnswers, Info, RecordAnswers, RecordCounts
from ._local import Engine, LocalFilter, create
from ._local import open as open  # not in __all__, where it would hide the built-in
from ._native import VERSION
from ._sentinel import SentinelClient

__version__ = VERSION
__all__ = [
    "BaseClient",
    "BaseFilter",
    "Client",
    "Engine",
    "Error",
    "Filter",
    "FilterLostError",
    "FilterReplacedError",
    "GroupAnswers",
    "Info",
    "LocalFilter",
    "NoSuchFilterError",
    "RecordAnswers",
    "RecordCounts",
    "SentinelClient",
    "ShardError",
    "WriteError",
    "create",
]
