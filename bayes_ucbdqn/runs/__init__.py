"""One run: its configuration, the loop, evaluation, logs and checkpoints."""

import os

# By default torch's OpenMP threads spin for milliseconds when they wait, which slows training several
# times over as soon as anything else wants a core. OpenMP reads this when torch is first imported.
os.environ.setdefault("GOMP_SPINCOUNT", "5000")
