"""Text as words and vectors."""

import numpy as np
import polars as pl
import pytest

from stream_cluster.features.words import word_columns, word_vectors
from stream_cluster.models.text import MASK, masked, words_of
from stream_cluster.pipeline.columns import WORD_COLUMNS


@pytest.mark.parametrize(
    ("template", "values"),
    [
        ("took {} ms", ["3", "12.5", "-7", "1e-3", "0x1f"]),
        ("from {} closed", ["10.0.0.1:80", "fe80::1ff:fe23:a", "aa:bb:0c:dd:ee:ff"]),
        ("job {} done", ["blk_-42", "c0ffee12-aaaa-4bbb-8ccc-abcdefabcdef", "web-05"]),
        ("open {} failed", ["/var/log/app.log", "./run", "C:\\Temp\\a", "https://a.example/b?c=d"]),
        ("mail to {} sent", ["ann@example.com", "b.c+d@mail.example.org"]),
        ("seen at {} again", ["Fri Jun 17", "Dec  3", "2024-01-02T03:04:05Z"]),
    ],
)
def test_what_varies_is_masked(template, values):
    texts = pl.Series([template.format(value) for value in values])
    assert masked(texts).to_list() == [template.format(MASK)] * len(values)


def test_words_are_distinct_and_in_lower_case():
    texts = pl.Series(["Disk 7 is FULL, disk full", "/api/users/42", "Größe 失败", "12", None])
    assert words_of(texts).to_list() == [
        ["disk", "is", "full"],
        ["api", "users"],
        ["größe", "失", "败"],
        [],
        [],
    ]


def test_hosts_and_names_with_a_digit_are_no_words():
    texts = pl.Series(["eth0 of db.eu.example is down", "ssh2 of web-12.eu.example is down"])
    assert words_of(texts).to_list() == [["of", "is", "down"]] * 2


def test_a_vector_has_length_one_and_depends_on_its_text_alone():
    texts = pl.Series(["disk 1 full", "", None, "42", "disk 2 full", "a " * 10_000, "link down"])
    vectors = word_vectors(texts)
    assert vectors.shape == (len(texts), WORD_COLUMNS)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert set(vectors[0].nonzero()[0]) == set(word_columns(["disk", "full"]))
    for row in range(len(texts)):
        assert (word_vectors(texts[row : row + 1])[0] == vectors[row]).all()
    assert word_vectors(texts[:0]).shape == (0, WORD_COLUMNS)


def test_columns_are_the_same_in_every_release():
    # The last byte of CRC-32's published check value, 0xCBF43926.
    assert word_columns(["123456789"]).tolist() == [0x26]
