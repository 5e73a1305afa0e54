"""The generated table and the network that Fedra and its peers are timed on. Only speed is measured."""

from dataclasses import dataclass

import numpy as np

from fedra.data.labels import BENIGN, Classes
from fedra.data.samples import Samples
from fedra.learning.local import HELD_OUT_ONE_IN, LocalData
from fedra.learning.recipes import make_plan
from fedra.testbed.layout import Layout, site_name
from fedra.testbed.synthetic import FAMILIES

SITES = 4
RECIPE = "dra"
FIELDS = tuple(f"measure{number}" for number in range(15))
LABELS = np.array([BENIGN, *FAMILIES])
REFERENCE_ROWS = 400


@dataclass(frozen=True)
class Workload:
    rows: int
    """That each site trains on. A Fedra site has its held-out rows on top."""
    epochs: int
    hidden: tuple[int, ...]
    defense: str

    def lay_out(self):
        """The plan and everyone's rows, the same at each call."""
        random = np.random.default_rng(0)
        centres = random.normal(size=(len(LABELS), len(FIELDS)))

        def draw(count):
            kinds = random.integers(len(LABELS), size=count)
            return Samples(FIELDS, random.normal(centres[kinds]), LABELS[kinds])

        classes, reference = Classes.of(LABELS.tolist()), draw(REFERENCE_ROWS)
        plan = make_plan(RECIPE, FIELDS, classes, reference)
        network = plan.network.model_copy(update={"hidden": self.hidden})
        training = plan.training.model_copy(update={"epochs": self.epochs})
        plan = plan.model_copy(update={"network": network, "training": training})
        sites = {}
        for index in range(SITES):
            pool = LocalData.of(plan, draw(2 * self.rows + 200))
            held_out = pool.held_out.take(np.arange(self.rows // (HELD_OUT_ONE_IN - 1)))
            sites[site_name(index)] = Samples.join([pool.training.take(np.arange(self.rows)), held_out])
        return plan, Layout(classes, reference, sites, test=draw(0))


TRAINING = Workload(rows=2000, epochs=4, hidden=(32, 32), defense="default")
LARGE_MODEL = Workload(rows=28, epochs=0, hidden=(3150, 3150), defense="none")
