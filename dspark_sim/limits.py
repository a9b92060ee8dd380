"""How large an input may be. docs/reference/limits.md lists every number here.

Each is well above real use. It is there so that a slip, or a hostile file, is refused at once
instead of filling memory or running for years.
"""

from typing import NamedTuple

MB, GB = 10**6, 10**9


class FileLimit(NamedTuple):
    kind: str  # follows "the limit for"
    fix: str
    max_bytes: int  # once unpacked
    max_rows: int | None = None  # set for files that are read by lines


# Files
SETTINGS_FILE = FileLimit("a settings file", "Check that it is the right file.", 8 * MB)
WHOLE_FILE = FileLimit("a file that is read whole", "Split it, or keep a part.", 2 * GB)
TABLE_FILE = FileLimit("a table", "Keep a part of it.", 4 * GB, 50_000_000)
REQUEST_LOG = FileLimit("a request log", "Cut out the days that you need.", 16 * GB, 200_000_000)
MAX_PIPE_BYTES = 1 * GB
MAX_GZIP_RATIO = 200
FREE_GZIP_BYTES = 500 * MB  # up to here any ratio is allowed: padded prompts pack very well
MAX_LINE_CHARACTERS = 16_000_000
MAX_COLUMNS = 16_384  # as in a spreadsheet

# YAML, and settings from Python, with aliases expanded
MAX_VALUES = 200_000
MAX_LEVELS = 32
MAX_DIGITS = 100

# JSON
MAX_JSON_VALUES = 100_000_000
MAX_JSON_LEVELS = 100

# Traces and profiles
MAX_GAMMA = 64
MAX_DOMAINS = 10_000
MAX_DOMAIN_CHARACTERS = 200
MAX_SYNTHETIC_CONFIDENCES = 250_000_000
MAX_IMPORTED_SIZES = 99_000  # on all curves: with more, the profile would pass MAX_VALUES
MAX_IMPORTED_BATCH_SIZES = 512

# One run
MAX_TOKENS = 10_000_000  # of a prompt, or of an output
MAX_STEP_TOKENS = 10_000_000
MAX_BATCH_REQUESTS = 100_000
MAX_CONCURRENCY = 500_000
MAX_MEASURED_REQUESTS = 10_000_000
MAX_REQUESTS = 30_000_000  # warm-up and cool-down included
MAX_SEGMENTS = 500_000_000  # blocks of text that a prefix cache follows
MAX_TURNS = 100_000  # of a generated session
MAX_SUBAGENT_LEVELS = 8
MAX_PAUSE_S = 10**7
MAX_RUN_TOKENS = 10**11
MAX_SECONDS = 4e8  # twelve years
MAX_REPLICAS = 4096  # these three are of one pool
MAX_RANKS = 32_768
MAX_SLOTS = 200_000_000  # ranks × requests in a batch

# A sweep
MAX_SWEPT_VALUES = 1000
MAX_POINTS = 20_000
MAX_REPEATS = 1000
MAX_RUNS = 1_000_000  # points × repeats
MAX_SWEEP_TOKENS = 10**14

# A fit
MAX_FIT_RUNS = 2000
MAX_FIT_REQUESTS = 1_000_000  # in one run
MAX_FIT_TOKENS = 10**10
