import io

import pytest

from fedra.errors import DataError
from fedra.extractor.files import listed_paths


def listed(content):
    return [path for group in listed_paths(io.BufferedReader(io.BytesIO(content), 3)) for path in group]


@pytest.mark.parametrize("content", [b"a b\nc\n", b"\xef\xbb\xbfa b\r\n\r\nc", b"a b\0c\0"])
def test_a_list_gives_the_same_paths_however_it_was_saved(content):
    assert listed(content) == ["a b", "c"]


def test_a_listed_dash_is_a_file_and_not_the_rest_of_the_list():
    assert listed(b"-\n") == ["./-"]


def test_a_list_in_utf_16_is_refused():
    with pytest.raises(DataError, match="UTF-16"):
        listed("/srv/a\n".encode("utf-16"))
