"""The clocks of programs that run over tests/clock/fake_clock.c."""

import mmap
import time

from faults import preload

WALL, BOOT = 0, 1


class FakeClock:
    """Starts right. Changes reach running programs at once."""

    def __init__(self, folder):
        self.path = folder / "clock"
        self.path.write_bytes(bytes(16))
        with self.path.open("r+b") as file:
            self.offsets_ms = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    def env(self, *libraries, **settings):
        """As faults.preload(), with this clock."""
        return preload("fake_clock", *libraries, clock=self.path, **settings)

    def set_error(self, seconds):
        """Steps the wall clock, so that it is this far ahead of the true time."""
        self.offsets_ms[WALL] = self.offsets_ms[BOOT] + round(seconds * 1000)

    def skip(self, seconds):
        """Lets true time pass, as in a suspend."""
        for clock in (BOOT, WALL):
            self.offsets_ms[clock] += round(seconds * 1000)

    def true_time(self):
        return time.time() + self.offsets_ms[BOOT] / 1000
