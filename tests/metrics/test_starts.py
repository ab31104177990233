import pytest

from evalkit._util.errors import InputError
from evalkit.settings.starts import read_starts

ROWS = [
    {"day": "007", "price": 0.5, "goal": [1, 2], "windy": True, "loads": 3},
    {"day": "8", "price": -2.0, "goal": [3, 4], "windy": False},
]


def rows_of(tmp_path, text):
    (tmp_path / "starts").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_starts(str(tmp_path / "starts"))


@pytest.mark.parametrize(
    "text",
    [
        'day,price,goal,windy,loads\n007,0.5,"[1, 2]",true,3\n8,-2,"[3, 4]",false,\n',
        ',day,price,goal,windy,loads\r\n0,007,.5,"[1,2]",True,3\r\n\r\n1,8,-2.0,"[3,4]",False,',
        "day;price;goal;windy;loads;\n007;0,5;[1,2];TRUE;3;\n8;-2;[3,4];FALSE;;\n;;;;;\n".encode("utf-8-sig"),
        "day\tprice\tgoal\twindy\tloads\n007\t0.5\t[1,2]\ttrue\t3\n8\t-2\t[3,4]\tfalse\t\n".encode("utf-16"),
        "# day;price;goal;windy;loads\n007;5e-01;[1,2];WAHR;3\n8;-2;[3,4];FALSCH;\n",
        '{"day": "007", "price": 0.5, "goal": [1, 2], "windy": true, "loads": 3}\n\n'
        '{"day": "8", "price": -2.0, "goal": [3, 4], "windy": false}',
    ],
)
def test_a_table_as_it_is_really_saved_gives_typed_rows(tmp_path, text):
    assert repr(rows_of(tmp_path, text)) == repr(ROWS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("day\n", "has 0 rows"),
        ("1,2\n3,4\n", "first row holds numbers"),
        ("day,day\n1,2\n", "day is given twice"),
        ("day,price\n1,2\n3\n", "line 3 has 1 cells"),
        ("price\n1\n2\nN/A\n", "line 4: price is 'N/A'"),
        ("day;load\na;1.500\nb;800\n", "could be a decimal one or group thousands"),
        ('day,goal\na,"1,2"\n', "a number or a pair"),
        ("day,load\na,1\nb,2\nTotal,3\n", "line 4 is a row of totals"),
        ("day,load\na,1\nb,2.5\n,3.5\n", "line 4 adds up the rows above"),
        ("x;y\n1.200;0,5\n2.500;1,5\n", "could be a decimal one or group thousands"),
        ("day,windy\na,yes\nb,No\n", "as text both are true"),
        ("goal\nleft,up\nright,up\n", "line 2 has 2 cells"),
        ('{"day": 1}\n[2]\n', "row 2 is not a mapping"),
        ('{"day": 1}\n{"day":', "line 2"),
    ],
)
def test_what_is_unclear_is_refused_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        rows_of(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nday;load\na;1.500,5\nb;2\n",
        'Starts for 2024,\n,\nday,load\na,"1,500.5"\nb,2\n',
        "# measured at the plant\nday\tload\na\t1\u202f500,5\n\nb\t\uff12\n",
    ],
)
def test_titles_and_grouped_digits_are_read_as_in_a_table_of_scores(tmp_path, text):
    assert repr(rows_of(tmp_path, text)) == repr([{"day": "a", "load": 1500.5}, {"day": "b", "load": 2.0}])
