"""Every tuned constant of the detector, each with its reason. `benchmarks.rules` measures what each buys.

Counts are in events. A surprise is −ln of a probability, in nats.
"""

# Running totals
RISES_OF_A_TOTAL = 3.0  # Fewer rises are steps in a level.
RISES_PER_FALL = 100.0  # A total may glitch, but a reading that falls more often than this is a gauge.
RISES_PER_RESTART = 10.0  # A gauge that returns to zero rises about once for each return.
TICK_SCALE = 0.3  # In ticks: one tick of a slow total is never a surprise.

# Cycles
CYCLE_GAIN = 0.25  # A slot averages about its last four visits.
CYCLE_TOLERANCE = 3.0  # In usual errors. A visit further off than this moves its slot by no more.
VISITS_TO_CHANGE = 3.0  # A weekend or a two-day outage must not rewrite the day.
RECENT_SHARE = 0.75  # Of a period. A change that lasts longer is a new level, not part of the cycle's shape.

# Forecast
SLOW_GAIN = 1 / 1000  # The level and the forecasters' errors: slow enough that a fault barely moves them.
CALM_GAIN = 0.1
FAST_GAIN = 0.4
MOMENTUM = 0.35  # Of the fast forecaster's lag. A smooth signal goes on about so far in one event.
NEAR_GAIN = 0.3  # Today's distance from the cycle.
WORST_ERROR = 8.0  # In errors of the best forecaster, so that one wild forecast is soon forgotten.
CYCLE_BELOW = 0.8  # A cycle must beat the plain level by this much, before the drift test relies on it.

# Leeway
CREDIBLE_WEIGHT = 0.1  # A forecaster with less has little part in the blend.
SMALL_DISAGREEMENT = 1.0  # In usual errors. Up to this, the tails already allow for it.
SMALL_HABIT = 2.0  # The same for a time of day, whose few visits say less.
IDLE_REACH = 0.2  # In usual errors. At a time of day with less noise than this, no reading counts as stuck.
JOB_NOISE = 0.15  # A short job far outside the usual range may vary by this share of its size.

# Views
SHORT_GAIN = 1 / 8  # Bursts of a few events.
LONG_GAIN = 1 / 32  # Mild shifts that last.
LIVELY_GAIN = 1 / 16  # A rise in the noise.
OTHER_VIEWS = 0.25  # The views overlap, so those besides the most surprised one count only in part.
COLLAPSE = 9.0  # The surprise for each e-fold below the usual low, so a fall to a quarter of it pages.
NEXT_TO_NOTHING = 0.003  # Of the usual low. Zero is no worse than this.
STUCK_EVENTS = 2.0  # Repeats for each unit of surprise. Short plateaus are common where gaps were filled.
STUCK_HABIT = 1.5  # A reading that often repeats may repeat for longer.
HABIT_GAIN = 1 / 2000
CLIP_SCALES = 6.0  # A value is learned as if it lay at most this far past the edge.

# Warp
PEAK_BLOCK = 8  # One peak a block, so that a short incident counts once.
TAIL_SHARE = 0.1  # Of the peaks. Past incidents are a small part of so many.
FEWEST_PEAKS = 32.0
MEAN_EXCESS = 0.25  # The part of a tail's scale that its highest peaks move, so that routine spikes go quiet.
SPREAD_FLOOR = 0.35  # In standard deviations. A bounded reading has no tail, yet may pass its bound a little.
WANDER_FLOOR = 1.4  # A view that has crossed its range only a few times has not shown all of it.
SMOOTHED_CROSSINGS = 4.0  # A smoothed view crosses its range at most this often in each of its spans.
FARTHEST = 30.0  # In standard deviations. No peak counts as higher, so that no glitch can blind.
FARTHEST_BLIPS = 300.0  # The same for a flat feature, in its fourth highest peak.
YOUNG_BLOCKS = 128.0  # Until then, a feature may just not have shown its other values yet.
FLAT_HABIT = 4.0  # A feature whose values have usually come so many times in a row is flat.
ECHO = 0.1  # A spike one way pulls the forecast along, and so shows a little the other way too.
NEW_CYCLE_FADE = 0.35  # The weight left to the tails when a cycle has first proved itself.
CERTAINTY = 2.0  # A tail from k peaks is a power law of this many times k: cautious while k is small.
WARP_GROWTH = 0.125
WARP_INTERVAL = 1000.0
WARP_HALF_LIFE = 7000.0  # Five days of minutes. Longer, and old habits blunt the tails.

# Regime
SUSPECT_ABOVE = 13.0  # About the bar for a page. Holding back on less would starve the tails.
LEAP = 9.0  # A jump is suspect too if it lands this surprisingly far out. The forecast would hide it.
RELEASE_BELOW = 6.0
LEAN = 0.25  # A value takes part in a smoothed view's fault if it is this share as far off as the view.
ESTABLISHED = 8.0  # Suspect events after which a run is a lasting change, and not a burst.
JUMP_BACK = 3.0  # In usual ranges. A smaller jump may be noise within the fault.
CALM_EVENTS = 8  # Events back in the normal range that end a run, or that confirm a return to an old level.
TAUGHT_EVENTS = 14  # The start of each run is learned by the tails, so that a frequent burst becomes routine.
PATIENCE_PER_AGE = 1.0  # A young model accepts a change sooner, since its own start may have been the fault.
EARLY_GLITCH = 8.0  # In standard deviations. One of the first values that lies further out is left out.
HUSHED = 10.0  # Tails this many times wider than the noise are dropped,
HUSHED_EVENTS = 256.0  # after this long, and after half of the events that they have seen.
HUSHED_BY_A_GLITCH = 1e4  # Below this ratio they are kept for a day too, since nights may be still.
TRIVIAL_STEP = 0.01  # A constant that moves by less than this share to another constant is accepted at once.
NOISIER = 3.0  # In standard deviations. A new normal this much noisier than the old one needs new tails.

# Paging
PAGE_SURPRISE = 13.0  # The surprise that pages at an alarm rate of 0.001.
DECADE_FACTOR = 1.9  # Each tenfold fall in the alarm rate asks for this many times the surprise.
SMALL_DECADE_FACTOR = (
    1.3  # Above 0.001 the bar falls more slowly, since smaller spikes are mostly false pages.
)
MILD_SHIFT = 4.5  # The long view has few chances to surprise, so this much in it alone is
MILD_URGENCY = 2.7  # this urgent, and pages at rates above 0.002.
YOUTH = 0.08  # A long stream has had more chances to surprise, so its bar rises slowly.
FORGIVEN_EPISODES = 16.0  # So many past incidents do not count toward "routine".
FORGIVENESS_SPAN = 30_000.0  # Events. In a longer stream, the counts speak for themselves.

LONG_RUN_CLAIMS = 4.0  # In the end, routine episodes may use one part in so many of the alarm rate.
CROWDING = 1.0  # Times ln of the number of features, since one of many is more often surprised by chance.
HELD_URGENCY = 6.0  # A run stays as urgent as it has been, up to this, so that all of a fault alarms.
BLAMED_ALONE = 10.0  # A feature this surprising is the cause of an alarm, whatever the others read.

# Rest
REST_FROM = 1024.0  # By then the tails are known well enough to be learned from a share of the events.
RESTING_EVENTS, WAKING_EVENTS = 480.0, 32.0
REST_GATE = 5.0  # A surprise. Below it, no view can matter.
STIR = 24.0  # Each event past a gate shortens the rest by this many, so a changing feature is soon awake.

# Categories
CATEGORY_MEMORY = 32.0  # A category's level and spread follow about so many of its values.
POOLED_WEIGHT = 8.0  # In values. A few values say less about a category's spread than all categories do.
CATEGORY_CLIP = 4.0  # In spreads, so that a fraud does not move its card's level far.
RARE = 16.0  # A category is rare when it is this many times less frequent than the typical one.

# Level set
NU = 0.9  # Nearly all rows are support vectors, so f follows the density far down its tail.
HALF_LIFE = 100_000.0  # Enough events to resolve a rate of 0.0001.
REFIT_GROWTH = 1.0  # Refit each time the history has grown by this share. More often detects no better.
LONE_SAMPLE = 0.25  # Of the reservoir. With less, the rate of one column strays by a third.
EARLY_GROWTH = 2.0  # With one column, refits are most of a young model's cost, and the views do the paging.
LONE_GROWTH = 0.5  # Later they are cheap, and the rows that wait for one take room in a fleet.
LEAST_HISTORY = 1000.0  # Events. Fading never leaves less.
TAIL_EXPONENT = (
    0.7  # An event's chance to be sampled grows as this power of 1/p, since alarms lie in the tail.
)
TAIL_HEAD_START = 0.6
DEEPEST_SCORE = 3.3  # Beyond this, all events are sampled alike.
UNFITTED_SHARE = 2.5e-4  # The lowest rows are calibrated on but not fitted, so none vouches for its repeat.
SUSPICIOUS_SCORE = 1.5  # Scores above this add up to evidence of a run.
RUN_EVIDENCE = 4.4  # The evidence from which a run is held back. It takes three alarms in a row.
GROSS_DECADES = 3.0  # One event pages by the level set alone if it is this far past the alarm rate.
LONE_DECADES = 4.5  # With one feature it takes a longer run, since the views already judge each event.
SAMPLED_OF_A_RUN = 2.0  # Lone outliers belong to the tail, or long tails would alarm more often than asked.
STALE_RATIO = 1.6  # When suspicious scores keep coming this much more often than they should,
STALE_EXCESS = 24.0  # and so many more have come, the past is faded.
