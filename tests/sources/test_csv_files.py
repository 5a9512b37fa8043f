"""Delimited files as people save them."""

import gzip

import pytest
import zstandard
from reading import read_all, saved

from stream_cluster.errors import UsageError

ROWS = [[1.5, 20.0], [2.25, 7.0], [-3.0, 1250.5]]
CLEAN = "x,y\n1.5,20\n2.25,7\n-3,1250.5\n"
SEMICOLONS = "x;y\n1,5;20\n2,25;7\n-3;1250,5\n"

SPELLINGS = {
    "clean": CLEAN,
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": "x      y\n1.5    20\n2.25   7\n -3    1250.5\n",
    "decimal commas": SEMICOLONS,
    "decimal commas under a title": "Readings, March\n" + SEMICOLONS,
    "quoted decimal commas": 'x,y\n"1,5",20\n"2,25",7\n-3,"1250,5"\n',
    "thousands": 'x,y\n1.5,20\n2.25,7\n-3,"1,250.5"\n',
    "continental thousands": SEMICOLONS.replace("1250", "1.250"),
    "spaced thousands": SEMICOLONS.replace("1250", "1\u202f250"),
    "a bookkeeper's minus": CLEAN.replace("-3", "(3)"),
    "a trailing minus": CLEAN.replace("-3", "3-"),
    "full-width digits": CLEAN.replace("20", "\uff12\uff10"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n \n,\n"),
    "title": "Pump test\n\n" + CLEAN,
    "headings above the header": "Details,Values\n" + CLEAN,
    "padded title": "Pump test,\n,\n" + CLEAN,
    "preamble": "Station,12\nOperator:,night shift\n\n" + CLEAN,
    "comments": "# made by a logger, v2\n# 1,2\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "declared separator": "sep=;\n" + SEMICOLONS,
    "stray spaces and capitals": " X , Y \n 1.5 , 20\n2.25 ,7 \n-3, 1250.5\n",
    "all quoted": '"x","y"\n"1.5","20"\n"2.25","7"\n"-3","1250.5"\n',
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators on rows only": "x,y\n1.5,20,\n2.25,7,\n-3,1250.5,\n",
    "quoted newlines": 'x,note,y\n1.5,"a\n\n9,b,9\n""c""",20\n2.25,5" pipe,7\n-3,,1250.5\n',
    "row labels without a name": "x,y\n1,1.5,20\n2,2.25,7\n3,-3,1250.5\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": gzip.compress(CLEAN[:9].encode()) + gzip.compress(CLEAN[9:].encode()),
    "zstd": zstandard.compress(CLEAN.encode()),
}


@pytest.mark.quick_cases(17)
@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("features", ["x,y", ()])
def test_every_spelling_gives_the_same_events(tmp_path, spelling, features):
    outcome = read_all(saved(tmp_path, SPELLINGS[spelling]), features=features)
    assert (outcome.rows, outcome.positions, outcome.rejects) == (ROWS, [0, 1, 2], [])


@pytest.mark.parametrize("above", ["", "Pump test\n", "# a comment\n"])
def test_a_file_without_a_header_loses_no_row(tmp_path, above):
    outcome = read_all(saved(tmp_path, above + CLEAN[4:]))
    assert (outcome.schema.terms, outcome.rows) == (("x0", "x1"), ROWS)


def test_two_columns_of_integers_are_not_one_with_decimal_commas(tmp_path):
    assert read_all(saved(tmp_path, "7,2\n3,4\n")).rows == [[7, 2], [3, 4]]


def test_column_numbers_are_a_header(tmp_path):
    assert read_all(saved(tmp_path, "0,1\n1.5,2.5\n3.5,4.5\n")).rows == [[1.5, 2.5], [3.5, 4.5]]


def test_wavelengths_are_a_header(tmp_path):
    outcome = read_all(saved(tmp_path, "sample,400,410\na,0.25,0.5\nb,0.75,0.125\n"))
    assert (outcome.schema.terms, len(outcome.rows)) == (("400", "410"), 2)


def test_prose_is_not_an_empty_table(tmp_path):
    outcome = read_all(saved(tmp_path, "dear reader\nthere is no data here\n"), keep="message")
    assert [row["message"] for row in outcome.copied] == [
        '"dear reader"',
        '"there is no data here"',
    ]


@pytest.mark.parametrize(
    "text", ["^a.*$,*\n1,2\n,2\n3,4\n", '{"^a.*$":1,"*":2}\n{}\n{"^a.*$":3,"*":4}']
)
def test_names_are_never_patterns(tmp_path, text):
    outcome = read_all(saved(tmp_path, text), keep="*,^a.*$", incomplete="reject")
    assert (outcome.rows, outcome.copied[1]) == ([[1, 2], [3, 4]], {"*": "4", "^a.*$": "3"})


@pytest.mark.parametrize("text", ["v\n1.5\n2\n", "1.5\n2\n", "v\n1,5\n2\n", "Flow rate\n1.5\n2\n"])
def test_one_column(tmp_path, text):
    assert read_all(saved(tmp_path, text)).rows == [[1.5], [2.0]]


def test_integers_may_turn_into_decimals(tmp_path):
    text = "x,y\n" + "3,4\n" * 20_000 + "3.5,4e-1\n"
    assert read_all(saved(tmp_path, text), 50_000).rows[-1] == [3.5, 0.4]


def test_a_comma_that_could_be_either_mark_is_not_guessed(tmp_path):
    with pytest.raises(UsageError, match="decimal comma or a thousands separator: '1,234'"):
        read_all(saved(tmp_path, "x\ty\n1,234\t5\n2,345\t6\n"), features="x,y")


def test_a_point_groups_thousands_where_commas_mark_decimals(tmp_path):
    assert read_all(saved(tmp_path, "x;y\n1.234;0,5\n999;2\n")).rows == [[1234, 0.5], [999, 2]]


def test_bad_rows_are_set_aside_with_reason_and_text(tmp_path):
    bad = ["1,2,3", "4", "abc,1", ",1", "nan,1", "1,inf", '1,"2', '"1"x,2']
    path = saved(tmp_path, "x,y\n" + "".join(f"5,6\n7,8\n{row}\n" for row in bad))
    outcome = read_all(path, features="x,y")
    assert outcome.rows == [[5, 6], [7, 8]] * len(bad)
    assert [text for _, _, text in outcome.rejects] == bad
    assert outcome.reasons == {
        2: "3 cells where 2 were expected",
        5: "1 cell where 2 were expected",
        8: "x is not a number: 'abc'",
        11: "x is missing",
        14: "x is missing",
        17: "y is not a finite number: 'inf'",
        20: "a quote is not closed, or text follows it",
        23: "a quote is not closed, or text follows it",
    }


def test_a_bad_first_row_is_not_taken_for_the_header(tmp_path):
    outcome = read_all(saved(tmp_path, "x,y\nabc,def\n" + CLEAN[4:]))
    assert (outcome.schema.terms, list(outcome.reasons)) == (("x", "y"), [0])


def test_a_writer_may_leave_out_empty_last_cells(tmp_path):
    outcome = read_all(saved(tmp_path, "x,y,note\n" + "1,2\n3,4,checked\n" * 5))
    assert outcome.rows == [[1, 2], [3, 4]] * 5


def test_names_may_repeat_or_hold_commas(tmp_path):
    path = saved(tmp_path, 'v,v,"Temp, C"\n1,2,3\n')
    assert read_all(path, features="temp, c,v_2").rows == [[3, 2]]


def test_an_array_in_a_cell_is_an_embedding(tmp_path):
    outcome = read_all(saved(tmp_path, 'name,e\na,"[1, 2]"\nb,"[3 4]"\nc,"[5]"\n'))
    assert outcome.rows == [[1, 2], [3, 4]]
    assert outcome.reasons == {2: "e is not an array of 2 numbers: '[5]'"}


def test_several_files_may_differ_in_format_and_column_order(tmp_path):
    parts = [CLEAN, "Y;X\n9;8,5\n", "", "4,3\n", '{"x": 1, "y": 2}\n']
    outcome = read_all([saved(tmp_path, text, str(i)) for i, text in enumerate(parts)])
    assert outcome.rows == [*ROWS, [8.5, 9], [3, 4], [1, 2]]
    assert outcome.positions == list(range(6))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    path = saved(tmp_path, CLEAN.replace("x", "°C").encode(encoding))
    with pytest.raises(UsageError, match="--encoding"):
        read_all(path)
    assert read_all(path, encoding=encoding, features="°c,y").rows == ROWS


def test_one_undecodable_row_is_a_reject(tmp_path):
    outcome = read_all(saved(tmp_path, b"x,town\n1,Bern\n2,Z\xfcrich\n3,Gen\xc3\xa8ve\n"))
    assert outcome.rows == [[1], [3]]
    assert "--encoding" in outcome.reasons[1]


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_a_cut_off_archive_is_an_error(tmp_path, compress):
    with pytest.raises(UsageError, match="input: the compressed data is cut short"):
        read_all(saved(tmp_path, compress(CLEAN.encode())[:-5]))


def test_limits_on_size_and_width(tmp_path):
    outcome = read_all(saved(tmp_path, CLEAN + "9" * 20_000_000 + "\n4,5\n"))
    assert outcome.rows == [*ROWS, [4, 5]]
    assert "4 MiB" in outcome.reasons[3]
    with pytest.raises(UsageError, match="4 MiB"):
        read_all(saved(tmp_path, "9" * 20_000_000))
    with pytest.raises(UsageError, match="limit of 20,000"):
        read_all(saved(tmp_path, ("1," * 25_000 + "1\n") * 2))


@pytest.mark.parametrize("text", ["", "\n\n", "x,y\n", "[]"])
def test_an_input_without_records_has_no_schema(tmp_path, text):
    assert read_all(saved(tmp_path, text)).schema is None


def test_a_missing_file_names_its_neighbour(tmp_path):
    saved(tmp_path, CLEAN, "pumps.csv")
    with pytest.raises(UsageError, match=r"no such file; did you mean pumps\.csv"):
        read_all(tmp_path / "pump.csv")
