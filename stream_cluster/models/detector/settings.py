"""The numbers that decide what the detector flags in numeric features.

They were chosen on generated noise and on the series that `benchmarks/watching.py` names as
tuned on. Kernels are compiled with these values, and the sizes are part of the stored format.
"""

HOUR, DAY = 3600.0, 86_400.0

# What a signal remembers: its peaks in recent blocks of events, and in longer eras.
WARM_UP = 16  # signals before the first is judged
BLOCK, BLOCKS = 32, 64
FEWEST_BLOCKS = 3  # for quantiles to mean anything
ERAS = 64
ERA_EVENTS, ERA_SECONDS = 320, 6 * HOUR  # An era lasts for at least both.
RARE, EDGE, TYPICAL = 1 / 16, 1 / 4, 3 / 4  # the share of the blocks whose peaks are higher

# A signal beyond the edge of its band is strange if it is new, or far out.
MARGIN = 0.3  # of the band's width: how far it must be from every peak to be new...
MARGIN_OF_PEAK = 0.1  # ...plus this much of the nearest peak's height above the edge
YOUTH = 80  # signals, after which the margin has shrunk to twice what it will be
FAR_TAILS = 4  # Far out is the margin and this many tails, from the typical peak to the rare one.
FAR_TAILS_HELD = 7  # the same for a held value, whose tail ends at the edge
COLLAPSE = 0.25  # of a positive band's lower edge: a value held below that is far out

# For each signal: the value, the held value, the wave, the step, the mean and the jolt.
WEIGHTS_OF_NEW = (1.0, 0.0, 1.0, 0.7, 1.0, 0.0)  # A held value counts only if it is far out.
# No band counts as narrower than these.
LEAST_WIDTHS = (0.5, 0.45, 0.25, 0.5, 0.25, 0.5)  # of the value's band, about as in plain noise
LEAST_GRAINS = (1.0, 2.0, 1.0, 4.0, 0.5, 1.0)  # A grain is 1 for whole numbers, and at least...
FINEST_STEPS = 10  # ...this many times the least change that the readings have shown...
SLIGHT = 0.01  # ...or this share of the usual reading, if that is less
ROUNDING = 1e-11  # of the reading

# A feature that is empty or stuck for longer than it usually is.
SHORTEST_RUN = 8
TIMES_USUAL_RUN = 6

# Many features together.
CROWD_BLOCK = 128  # events, of which the peaks are noted
GREATEST_PART = 8  # band widths, that one feature's excess may add to the sum
CROWD_FLOOR = 0.5  # The sum's limit is this much more than the greater of...
CROWD_OF_EDGE, CROWD_OF_TYPICAL = 1.25, 3  # ...these times its own peaks.
CROWD_NAMED = 3  # features that explain such a flag
PEAK_MARGIN_OF_COUNT = 0.15  # MARGIN_OF_PEAK grows by this times the log of their number.
CAUTION_OF_COUNT = 0.25  # One feature's limits rise by this times the log of their number...
CAUTION_OF_CROWD = 8  # ...and this times the square of the edge of the sum's peaks.

# Waves: the hourly means that foretell the present hour best.
SEASON_HOURS = 21 * 24
SEASON_MEMORY = 7 * 24  # hours, of how well each lag has foretold
SEASON_DOUBT = 0.05  # of that memory: a lag starts as if it had foretold nothing for so long
WAVE_ERROR = 0.8  # of the error of the last day's mean: a lag must do better than that...
CLEARLY_WORSE = 1.5  # ...and the second best must be within this many times the best's
LEAST_SWING = 1 / 32  # of the value's range, by which the hours must differ

# Jobs: spells of strange values that come at even gaps.
NEAR_MISS = 0.5  # of the limit for far out: enough to count as a spell
SPELLS, JOBS = 32, 4  # that are remembered for each feature
LONGEST_LEEWAY = 1200.0  # seconds by which the gaps between runs may differ...
LEEWAY = LONGEST_LEEWAY / DAY  # ...or this share of the gap, if that is less
MOST_CHANCE = 1 / 250  # that spells came at such gaps by accident
MOST_SKIPPED = 3  # runs in a row, before a job is forgotten
DEPENDABLE = 6  # runs in a row, after which a missing one is flagged: more than a working week
