import pytest

from bayes_ucbdqn import InputError
from bayes_ucbdqn.common.settings import parse_assignments, parse_count, read_toml


@pytest.mark.parametrize("text", ["200000", "200_000", "2e5", "200k", "200K", "0.2M", 2e5])
def test_counts(text):
    assert parse_count(text) == 200_000


@pytest.mark.parametrize("text", ["1.5", "1,000", "lots", "", "inf", "1e999", True])
def test_what_is_not_a_count(text):
    with pytest.raises(InputError, match="not a count"):
        parse_count(text)


def test_assignments():
    assignments = ["a=1", "b.c=False", "b.d=8x8", "e=[1, 2]", "f=x=y", "a=2.5"]
    assert parse_assignments(assignments) == {
        "a": 2.5,
        "b": {"c": False, "d": "8x8"},
        "e": [1, 2],
        "f": "x=y",
    }


def test_toml_as_windows_saves_it(tmp_path):
    (tmp_path / "a.toml").write_bytes(b"\xef\xbb\xbfheads = 3\r\n\r\nkappa = 0.5\r\n")
    assert read_toml(tmp_path / "a.toml") == {"heads": 3, "kappa": 0.5}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_toml_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "a.toml").write_bytes('# naïve\r\nlabel = "Réseau – 2"\r\n'.encode(encoding))
    assert read_toml(tmp_path / "a.toml") == {"label": "Réseau – 2"}


@pytest.mark.parametrize("encoding", ["utf-16", "cp1251"])
def test_another_encoding_is_refused_and_not_guessed(tmp_path, encoding):
    (tmp_path / "a.toml").write_bytes('label = "Сеть"'.encode(encoding))
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_toml(tmp_path / "a.toml")
