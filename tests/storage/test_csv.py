"""Each way of saving a CSV file gives the table that was meant, or a message that names the cause."""

from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest

import graphmill as gm
from graphmill.storage.sources import EdgeSource, NodeSource
from graphmill.storage.tables import Table
from graphmill.storage.vectors import checked_batches

EDGES = {"src": ["1", "2", "3"], "dst": ["2", "3", "1"]}
MANY = "".join(f"{i},{i}\n" for i in range(1, 20_001))  # longer than the head and than a batch


def read(text, role="edge", /, **settings):
    Path("table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    kind, keys = (EdgeSource, ["src", "dst"]) if role == "edge" else (NodeSource, ["id"])
    table = Table(kind(path="table.csv", **settings), role, keys)
    for key in keys:
        table.require(key, f"data.{role}s.{key}")
    return pa.Table.from_batches(checked_batches(table, [], 2**16), table.schema).to_pydict()


def column(cells, separator="\t", **settings):
    text = "".join(f"{i}{separator}{cell}\n" for i, cell in enumerate(cells))
    return read(f"id{separator}x\n{text}", "node", **settings)["x"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffSRC, Dst \r\n1, 2\r\n2 ,3\r\n3,1",
        "src,dst\r\n1,2\n2,3\r3,1\n",
        "Source;Target\n1;2\n\n;\n  \n2;3\n3;1\n;\n",
        "A report, in brief\n\nfrom\tto\n----\t--\n1\t2\n2\t3\n3\t1\n",
        "A report,\n,\nsrc,dst\n1,2\n2,3\n3,1\n",
        "sep=;\nsrc;dst;\n1;2;\n2;3;\n3;1;\n",
        '# A "graph, of\n# 3, nodes\n# FromNodeId\tToNodeId\n1\t2\n# 9\t9\n2\t3\n#more\n3\t1\n',
        "# dst,src\n2,1\n3,2\n1,3\n",
        "% sym\n1 2\n2   3\n 3 1 \n",
        "1,2\n2,3\n3,1\n",
        ",src,dst\n0,1.0,2\n1,2.0,3\n2,3.0,1\n",
        '"src","dst"\n"1", "2"\nsrc,dst\n2,3\n3,1\n',
    ],
)
def test_untidy_edges_are_the_clean_ones(text):
    assert read(text) == EDGES


def test_what_looks_like_a_header_or_a_comment_may_be_data():
    assert read("a,b\nb,c\nfrom,to\nc,a\n")["src"] == ["a", "b", "from", "c"]
    assert read("ann,bo,3\ncy,di,4\n") == {"src": ["ann", "cy"], "dst": ["bo", "di"], "column3": [3, 4]}
    assert read("ann,bo\ncy,di\n", columns=["dst", "src"]) == {"dst": ["ann", "cy"], "src": ["bo", "di"]}
    assert read("src,dst\n#ai,#ml\nx,y # z\n") == {"src": ["#ai", "x"], "dst": ["#ml", "y # z"]}
    assert read("Node ID\nAnn Lee\nBo Di\n", "node") == {"id": ["Ann Lee", "Bo Di"]}
    assert read("1,en\n2,id\n3,fr\n", "node")["column2"] == ["en", "id", "fr"]


def test_other_ways_to_write_a_quote():
    assert read('src,dst\n"a \\"b, c\\" d",e\n', quotes="backslash")["src"] == ['a "b, c" d']
    assert column(['"A" team', '5" disk'], quotes="none") == ['"A" team', '5" disk']


@pytest.mark.parametrize(
    ("text", "third"),
    [
        ("1;2;0,5\n2;3;1,5\n", [0.5, 1.5]),
        ("src\tdst\tv\n1\t2\t0,1,0,1\n2\t3\t1,1,0,0\n", [[0, 1, 0, 1], [1, 1, 0, 0]]),
        ("1,2,a|b|c|d\n2,3,e|f|g|h\n", ["a|b|c|d", "e|f|g|h"]),
        ("1|2|0,5\n2|3|1,5\n", [0.5, 1.5]),
        ("1,2,a;b\n2,3,c;d;e\n", ["a;b", "c;d;e"]),
        ('1,2,"a;\nb;\nc;"\n2,3,"d;"\n', ["a;\nb;\nc;", "d;"]),
        ("A title\nFrom, To, Full name\n1, 2, Ann Lee\n2, 3, Bo Di\n", ["Ann Lee", "Bo Di"]),
    ],
)
def test_a_mark_inside_the_cells_is_no_separator(text, third):
    assert list(read(text).values()) == [["1", "2"], ["2", "3"], third]


def test_no_row_is_lost_or_repeated_where_a_long_file_turns_untidy():
    rows = read(f'# c\n\nsrc,dst\n\n,\n \n# c\n# 1,2\n{MANY},\n"a\nb",7\n{MANY}')
    many = [str(i) for i in range(1, 20_001)]
    assert rows["src"] == [*many, "a\nb", *many]


def test_features_in_columns_of_their_own_become_one_vector():
    expected = {"id": ["7", "8"], "features": [[0, 1] * 4, [0.5] * 8], "label": ["a", "b"]}
    assert read("7\t" + "0\t1\t" * 4 + "a\n8\t" + "0.5\t" * 8 + "b\n", "node") == expected
    assert read("7,1,2,0\n8,3,4,1\n", "node", columns=["id", "x...", "label"])["x"] == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", " -2 ", "", "NA"], [1, -2, None, None]),
        (["1", "2.5", "1e-3", "#N/A"], [1, 2.5, 0.001, None]),
        (["1.234", "2"], [1.234, 2]),
        (["0,5", "1.200,75", "1\xa0200 €"], [0.5, 1200.75, 1200]),
        (["1,200", "$1,200,300.5"], [1200, 1200300.5]),
        (["\u221218.26", "1.5"], [-18.26, 1.5]),
        (["18.26-", "(1,200.50)", "($3.00)", "4"], [-18.26, -1200.5, -3, 4]),
        (["1.200,50-", "0,5"], [-1200.5, 0.5]),
        (["(1,25)", "(3,40)"], [[1, 25], [3, 40]]),
        (["1-", "2"], ["1-", "2"]),
        (["007", "12"], ["007", "12"]),
        ([str(2**70), "1"], [str(2**70), "1"]),
        (["TRUE", "false", ""], [True, False, None]),
        ([" yes ", "NA", "", "e\u0301"], ["yes", "NA", None, "é"]),
        (["2024-01-31", "2024/02/01 10:30"], [datetime(2024, 1, 31), datetime(2024, 2, 1, 10, 30)]),
        (["2024-01-31T10:00:00.123456789+01:00"], [datetime(2024, 1, 31, 9, 0, 0, 123456, UTC)]),
        (["1/2/2024", "31/01/2024 9:05"], [datetime(2024, 2, 1), datetime(2024, 1, 31, 9, 5)]),
        (["1/2/2024 1:00 PM", "1/31/2024"], [datetime(2024, 1, 2, 13), datetime(2024, 1, 31)]),
        (["[1, 2]", "[0.5 1. ]", ""], [[1, 2], [0.5, 1], None]),
        (["0,1,0", "1,1,0"], [[0, 1, 0], [1, 1, 0]]),
        (["0.5 1.0", "2.0,-1.5"], [[0.5, 1], [2, -1.5]]),
        (["[3]", "[]", "[1, 2]"], [[3], [], [1, 2]]),
        (["['a', 'b c']", "[]"], [["a", "b c"], []]),
        (["[0,5; 1,5]"], ["[0,5; 1,5]"]),
    ],
)
def test_columns_get_their_natural_types(cells, expected):
    assert column(cells) == expected


def test_a_form_must_fit_the_early_rows_as_well_as_the_late_ones(monkeypatch):
    monkeypatch.setattr("graphmill.storage.tables._SURVEY_BYTES", 2**16)
    assert set(column(["1.5", *["1"] * 20_000, "1,5"])) == {"1.5", "1", "1,5"}


def test_a_setting_or_another_column_settles_a_doubt():
    assert column(["1,234"], decimal=",") == [1.234]
    assert column(["01/02/2024"], day_first=False) == [datetime(2024, 1, 2)]
    assert column(["1", "2", "", "3", "4", "4a"], text="x") == ["1", "2", None, "3", "4", "4a"]
    assert read("id;a;b\n1;1.234;0,5\n2;7;1,5\n", "node")["a"] == [1234, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("src,dst\n1,2\n3,4,5\n5,6,7\n7,8,9\n", "line 3 has 3 fields, but the table has 2 columns: '3,4,5'"),
        ("1,2\n3,4,5\n5,6,7\n", "line 1 has 2 fields"),
        pytest.param(f"src,dst\n{MANY}7\n", "line 20,002 has 1 fields", id="cut short"),
        pytest.param(f'src,dst\n{MANY}7,"8\n9,10\n', "a quote in line 20,002", id="open quote"),
        ('src\tdst\n"a"\t"b"\n"b"\t"c\n', "a quote in line 3.*`quotes`"),
        ("src;dst;w\n1;2;0,5\n2;3;0,5;x\n3;1;0,5\n", "line 3 has 4 fields"),
        ("ann,bo\ncy,di\n", "no column 'src'.*no header, list its columns in data.edges.columns"),
        ("0,1,2\n5,6,7\n", "no column 'src'"),
        ("from,to,source,target\n1,2,3,4\n", "no column 'src'"),
        ("src,source,target\n1,2,3\n", "no column 'dst'"),
        ("src,dst,w\na,b,1\nTotal,x,1\n", "last row has the id 'Total'"),
        ("src,dst\n1,2\n2,3\n3,4\nSumme,9\n", "last row has the id 'Summe'"),
        ("src,dst\nnumber,number\n1,2\n2,3\n3,4\n", "first row has the id 'number'"),
        ("src,dst,a,a\n1,2,3,4\n", "two columns named 'a'"),
        ('src,dst,w\n1,2,"1,234"\n', "'w' holds '1,234'.*`decimal`"),
        ("src;dst;w\n1;2;1,234\n1;2;2000\n", "'w' holds '1,234'.*`decimal`"),
        ("src;dst;w\n1;2;1.234\n", "'w' holds '1.234'.*`decimal`"),
        ("src,dst,t\n1,2,01/02/2024\n", "'t' holds '01/02/2024'.*`day_first`"),
        ("src,dst,w\n" + "1,2,3.5\n" * 4 + "1,2,about 4\n", "'w' holds numbers, but also 'about 4'"),
        ('src,dst,v\n1,2,\n1,2,"[1.5, nan]"\n', "'v' holds nan in row 2"),
        ("src,dst\né,b\n".encode("latin-1"), "not UTF-8"),
        ("src,dst\n1,2\n".encode("utf-16"), "not UTF-8"),
        (b"PK\x03\x04", "spreadsheet"),
        ("", "is empty"),
        pytest.param("src,dst\n1," + "2" * 2**24, "line of over 16,777,216", id="long line"),
        pytest.param("1," * 20_001, "columns, and the limit is 20,000", id="many columns"),
        pytest.param(f"src\tdst\tv\n1\t2\t[{'0,' * 2**17}0]", "limit is 131,072", id="wide vector"),
    ],
)
def test_a_fault_or_a_doubt_is_named(text, message):
    with pytest.raises(gm.InputError, match=message):
        read(text)
