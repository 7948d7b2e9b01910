"""The shapes that all data takes, which other packages import from here, and its formats."""

import lazy_loader

from rewardlab.data.corpus import Corpus, Dialogue
from rewardlab.data.labels import Weights, is_rated, label_of, main_metric, pass_rule, passes, went_well
from rewardlab.data.lists import Flags, Floats, Ints, chunks, grouped, unique
from rewardlab.data.masking import mask_of, masked
from rewardlab.data.origin import Notes
from rewardlab.data.returns import discounted_returns
from rewardlab.data.rollouts import Key, Rollout
from rewardlab.data.scores import Provenance, Scores
from rewardlab.data.turns import Call, Turn, Usage, arguments_of, text_or_json

# `rl.multiwoz` is looked up here, before anything has imported it.
__getattr__, _, _ = lazy_loader.attach(__name__, submodules=["multiwoz"])
