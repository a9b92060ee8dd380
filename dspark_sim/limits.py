"""How large an input may be. docs/reference/limits.md lists every number here.

Each is well above real use. It is there so that a slip, or a hostile file, is refused at once
instead of filling memory or running for years.
"""

from typing import NamedTuple

MB, GB = 10**6, 10**9


class FileLimit(NamedTuple):
    kind: str  # follows "the limit for"
    fix: str
    most_bytes: int  # once unpacked
    most_rows: int | None = None  # set for files that are read by lines


# Files
SETTINGS_FILE = FileLimit("a settings file", "Check that it is the right file.", 8 * MB)
WHOLE_FILE = FileLimit("a file that is read whole", "Split it, or keep a part.", 2 * GB)
TABLE_FILE = FileLimit("a table", "Keep a part of it.", 4 * GB, 50_000_000)
REQUEST_LOG = FileLimit("a request log", "Cut out the days that you need.", 16 * GB, 200_000_000)
MOST_PIPE_BYTES = 1 * GB
MOST_PIPE_SECONDS = 30
MOST_GZIP_RATIO = 200
FREE_GZIP_BYTES = 500 * MB  # up to here any ratio is allowed: padded prompts pack very well
MOST_LINE_CHARACTERS = 16_000_000
MOST_COLUMNS = 16_384  # as in a spreadsheet

# YAML, and settings from Python, with aliases expanded
MOST_VALUES = 200_000
MOST_LEVELS = 32
MOST_DIGITS = 100

# JSON
MOST_JSON_VALUES = 100_000_000
MOST_JSON_LEVELS = 100

# Traces and profiles
MAX_GAMMA = 64
MOST_DOMAINS = 10_000
MOST_DOMAIN_CHARACTERS = 200
MOST_SYNTHETIC_CONFIDENCES = 250_000_000
MOST_IMPORTED_SIZES = 99_000  # on all curves: with more, the profile would pass MOST_VALUES
MOST_IMPORTED_BATCH_SIZES = 512

# One run
MAX_TOKENS = 10_000_000  # of a prompt, or of an output
MOST_STEP_TOKENS = 10_000_000
MOST_BATCH_REQUESTS = 100_000
MOST_CONCURRENCY = 500_000
MOST_MEASURED_REQUESTS = 10_000_000
MOST_REQUESTS = 30_000_000  # warm-up and cool-down included
MOST_RUN_TOKENS = 10**11
MOST_SECONDS = 4e8  # twelve years
MOST_REPLICAS = 4096  # these three are of one pool
MOST_RANKS = 32_768
MOST_SLOTS = 200_000_000  # ranks × requests in a batch

# A sweep
MOST_SWEPT_VALUES = 1000
MOST_POINTS = 20_000
MOST_REPEATS = 1000
MOST_RUNS = 1_000_000  # points × repeats
MOST_SWEEP_TOKENS = 10**14

# A fit
MOST_FIT_RUNS = 2000
MOST_FIT_REQUESTS = 1_000_000  # in one run
MOST_FIT_TOKENS = 10**10
