from collections import Counter

import pefile
from sklearn.ensemble import ExtraTreesClassifier

from fedra.data.labels import BENIGN, SYNTHETIC_PREFIX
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
    test = samples(9, 20, 100)

    def accuracy(training):
        forest = ExtraTreesClassifier(40, random_state=0).fit(training.values, training.labels)
        return forest.score(test.values, test.labels)

    assert accuracy(samples(1, 48, 400)) > accuracy(samples(1, 12, 100)) + 0.05
