from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from fedra.errors import ModelError
from fedra.learning import model_file
from fedra.learning.model import Model
from fedra.learning.network import Network
from tests.learning.examples import blobs, files, plan_for


def untrained(samples, recipe="default"):
    plan = plan_for(samples, recipe)
    return Model(plan, plan.network.initial(0), 0.7, {"rdr": 0.9}, 3, {"parent": 2})


CONTENT = model_file.dump(untrained(blobs()))
NETWORK = Network(inputs=2, hidden=(3,), outputs=2)


@pytest.mark.parametrize("recipe", ["default", "dra"])
@pytest.mark.parametrize("data", [blobs, files])
def test_a_model_survives_its_file(data, recipe):
    model = untrained(data(), recipe)
    file = model_file.parse(model_file.dump(model, sign=lambda digest: digest[::-1]))
    assert file.signature == file.digest[::-1]
    assert vars(file.model) | {"weights": None} == vars(model) | {"weights": None}
    np.testing.assert_array_equal(*(one.predict_samples(data()).margins for one in (file.model, model)))


@given(st.integers(0, len(CONTENT) - 1))
def test_a_changed_or_cut_file_is_refused(place):
    for content in (CONTENT[:place], CONTENT[:place] + bytes([CONTENT[place] ^ 0x40]) + CONTENT[place + 1 :]):
        with pytest.raises(ModelError):
            model_file.parse(content)


def test_a_newer_format_is_named(monkeypatch):
    monkeypatch.setattr(model_file, "FORMAT_VERSION", 0)
    with pytest.raises(ModelError, match="format 1"):
        model_file.parse(CONTENT)


@pytest.mark.parametrize("change", [{"centre": (1.0,)}, {"binned": (9,)}, {"scale": (0.0,) * 4}])
def test_an_encoder_that_does_not_fit_is_refused(change):
    model = untrained(blobs())
    plan = model.plan.model_copy(update={"encoder": model.plan.encoder.model_copy(update=change)})
    with pytest.raises((ModelError, ValueError), match="encoder"):
        model_file.parse(model_file.dump(replace(model, plan=plan)))


def test_weights_are_safetensors_both_ways():
    weights = NETWORK.initial(0)
    np.testing.assert_array_equal(safetensors.numpy.load(NETWORK.dump(weights))["weights"], weights)
    np.testing.assert_array_equal(NETWORK.load(safetensors.numpy.save({"weights": weights})), weights)


@pytest.mark.parametrize(
    "tensors",
    [
        {"weights": np.full(NETWORK.size, np.nan, np.float32)},
        {"weights": np.zeros(NETWORK.size + 1, np.float32)},
        {"weights": np.zeros((1, NETWORK.size), np.float32)},
        {"weights": np.zeros(NETWORK.size, np.int32)},
        {"weights": np.zeros(NETWORK.size, np.float32), "extra": np.zeros(1, np.float32)},
    ],
)
def test_wrong_weights_are_refused(tensors):
    with pytest.raises(ModelError):
        NETWORK.load(safetensors.numpy.save(tensors))
