"""From the operator's choices to a run's plan and first weights."""

from fedra.errors import SettingsError
from fedra.features.fields import PE_FIELDS
from fedra.features.labels import Classes
from fedra.features.samples import Samples
from fedra.learning.model import Model
from fedra.learning.model_file import MAX_MODEL_BYTES
from fedra.learning.recipes import make_plan, start_from
from fedra.rpc.messages import weights_limit
from fedra.rpc.runs import RunSettings


def first_model(run: RunSettings, reference: Samples | None, parent: Model | None) -> Model:
    classes = run.classes or _known_classes(reference, parent)
    if parent:
        plan, weights = start_from(parent, classes)
    else:
        fields = run.fields or (reference.fields if reference else PE_FIELDS)
        plan = make_plan(run.recipe, fields, classes, reference and reference.select(fields))
        if run.hidden:
            plan = plan.model_copy(update={"network": plan.network.model_copy(update={"hidden": run.hidden})})
        if weights_limit(plan.network) > MAX_MODEL_BYTES:
            raise SettingsError(f"the model would be larger than {MAX_MODEL_BYTES >> 20} MiB")
        weights = plan.network.initial(run.seed)
    if run.epochs is not None:
        plan = plan.model_copy(update={"training": plan.training.model_copy(update={"epochs": run.epochs})})
    return Model(plan, weights)


def _known_classes(reference: Samples | None, parent: Model | None) -> Classes:
    if reference:
        return Classes.of(reference.labels.tolist())
    if parent:
        return parent.plan.classes
    raise SettingsError("without a reference set a run needs a class list: give one with --classes")
