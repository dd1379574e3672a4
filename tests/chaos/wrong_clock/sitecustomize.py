"""Python loads this at its start, so it also reaches a sweeper, which imports no app module."""

import os
import time

_ERROR = int(os.environ["CHAOS_CLOCK_ERROR"])
_time, _time_ns = time.time, time.time_ns
time.time = lambda: _time() + _ERROR
time.time_ns = lambda: _time_ns() + _ERROR * 10**9
