from collections import Counter

import pefile
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.pipeline import make_pipeline

from fedra.data.labels import BENIGN, SYNTHETIC_PREFIX
from fedra.data.listings import unpack
from fedra.data.schema import DLLS, FUNCTIONS, PE_FIELDS, SECTIONS
from fedra.testbed.synthetic import generate, samples


def test_there_are_nine_families_that_say_what_they_are():
    counts = Counter(label for label, _ in generate(0, 2, 5))
    assert counts.pop(BENIGN) == 5
    assert list(counts.values()) == [2] * 9
    assert all(label.startswith(SYNTHETIC_PREFIX) for label in counts)


def test_a_seed_fixes_the_files_and_no_two_seeds_share_one():
    assert list(generate(1, 2, 5)) == list(generate(1, 2, 5))
    assert len(set(generate(1, 2, 5)) | set(generate(2, 2, 5))) == 46


def test_the_files_are_small_and_could_not_run():
    for _, content in generate(3, 3, 10):
        pe = pefile.PE(data=content)
        assert len(content) < 8192
        assert {byte for part in pe.sections if part.IMAGE_SCN_MEM_EXECUTE for byte in part.get_data()} == {
            0xCC
        }
        assert all(entry.dll.startswith(b"inert") for entry in pe.DIRECTORY_ENTRY_IMPORT)


def test_pooling_beats_one_site():
    test = samples(9, 20, 100).select(PE_FIELDS)

    def accuracy(training):
        forest = ExtraTreesClassifier(40, random_state=0).fit(
            training.select(PE_FIELDS).values, training.labels
        )
        return forest.score(test.values, test.labels)

    assert accuracy(samples(1, 48, 400)) > accuracy(samples(1, 12, 100)) + 0.05


def test_imports_and_sections_alone_tell_the_families_apart():
    def traits(some):
        for keys in some.select([DLLS, FUNCTIONS, SECTIONS]).values:
            dlls, functions, sections = (unpack(some.listings[int(key)]) for key in keys)
            yield dict.fromkeys(dlls + functions, 1) | {one["Name"]: 1 + one["entropy"] for one in sections}

    training, test = samples(1, 48, 400), samples(9, 20, 100)
    forest = make_pipeline(DictVectorizer(), ExtraTreesClassifier(40, random_state=0))
    forest.fit(list(traits(training)), training.labels)
    assert forest.score(list(traits(test)), test.labels) > 0.8
