"""A client for filterd: arrays of keys go in, and NumPy arrays of answers come out."""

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
from ._sentinel import SentinelClient

__all__ = [
    "BaseClient",
    "BaseFilter",
    "Client",
    "Error",
    "Filter",
    "FilterLostError",
    "FilterReplacedError",
    "GroupAnswers",
    "Info",
    "NoSuchFilterError",
    "RecordAnswers",
    "RecordCounts",
    "SentinelClient",
    "ShardError",
    "WriteError",
]
