"""Bytes become the same text, however they were saved."""

import bz2
import gzip
import lzma
from pathlib import Path

import pytest

from dspark_sim import InputError
from dspark_sim.files.disk import read_text

TEXT = "domain,é\n投机,\ufeff😀\n"
COMPRESSIONS = [gzip.compress, bz2.compress, lzma.compress]


def in_two_padded_members(content):
    return gzip.compress(content[:5]) + gzip.compress(content[5:]) + bytes(100)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
@pytest.mark.parametrize("compress", [bytes, in_two_padded_members, *COMPRESSIONS])
def test_the_content_tells_the_encoding_and_the_compression(name, compress):
    marked = [f"\ufeff{TEXT}".encode(code) for code in ("utf-8", "utf-16-le", "utf-16-be")]
    for content in (TEXT.encode(), TEXT.replace("\n", "\r\n").encode(), *marked):
        Path(name).write_bytes(compress(content))
        assert read_text(Path(name)) == TEXT


@pytest.mark.parametrize("compress", COMPRESSIONS)
def test_a_damaged_archive_is_never_read_as_other_text(compress):
    whole = compress(TEXT.encode())
    for at in range(6, len(whole)):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            Path("t").write_bytes(content)
            try:
                assert read_text(Path("t")) == TEXT
            except InputError as error:
                assert "is not a whole gzip" in str(error)


def test_an_encoding_is_never_guessed():
    Path("t").write_bytes("a\nb,é\n".encode("cp1252"))
    with pytest.raises(InputError, match="line 2: is not UTF-8"):
        read_text(Path("t"))
