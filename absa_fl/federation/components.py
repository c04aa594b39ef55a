"""The parts that a server and its nodes are both built with."""

from dataclasses import dataclass

from absa_fl.federation import secagg_masks
from absa_fl.tasks.base import POLARITY, Task
from absa_fl.tasks.extraction import EXTRACTION


@dataclass(frozen=True)
class Components:
    """What `create_server_app` and `create_client_app` take. Both must get the same.

    Only Python code can choose these. No setting and no message can, so a server cannot talk a
    node into the unsafe values that the audit's controls use.
    """

    task: Task = POLARITY  # For a run without `--find-aspects`,
    extraction: Task = EXTRACTION  # and for one with it.
    draw_masks: secagg_masks.MaskGenerator = secagg_masks.draw
    adapt_embeddings: bool = False  # Whether secure mode trains the word embeddings too.
    adds_noise: bool = True  # Whether a node with an epsilon adds its noise.

    def task_for(self, find_aspects: bool) -> Task:
        return self.extraction if find_aspects else self.task
