import pytest

import wavec
from wavec.plans.registry import Column, Registry

REGISTRY = Registry(
    "example",
    key=(Column("dtype", ("bf16", "fp16")), Column("hdim_q", capacity=True), Column("atomic32", (0, 1))),
    tuning=(Column("ts"),),
)
HEADER = "version,dtype,hdim_q,atomic32,ts"
CLEAN = f"{HEADER}\n1,any,128,any,32\n1,bf16,128,1,64\n1,any,64,any,128\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEC_REGISTRIES", str(tmp_path))

    def write(text, encoding="utf-8"):
        path = REGISTRY.path("gfx942", tmp_path)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return write


def tile(dtype, dim, atomic32):
    return REGISTRY.find("gfx942", {"dtype": dtype, "hdim_q": dim, "atomic32": atomic32})["ts"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("128", "128,00"),
        CLEAN.replace(",", "\t").upper(),
        "Tuned in März, by us,,\n,,,,\n" + CLEAN.replace("\n", ",,\n,,,,\n"),
        CLEAN.replace(",", '" , "').replace("\n", '"\n"').join('""').replace("hdim_q", "Hdim Q"),
        "ts,note,atomic32,hdim_q,dtype,version\n128,small,any,64,any,1\n64.0,,TRUE,128,bf16,1\n32,,any,128,any,1",
    ],
)
def test_the_tightest_and_most_specific_row_wins_however_the_file_was_saved(text, install):
    install(text)
    assert [tile("bf16", 40, 1), tile("bf16", 72, 1), tile("bf16", 72, 0), tile("fp16", 128, 1)] == [
        128,
        64,
        32,
        32,
    ]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (CLEAN + "\n1,bf61,64,1,32", 6, "dtype is 'bf61', but must be bf16 or fp16 or any"),
        (CLEAN + "1,bf16,64,1", 5, "ts is ''"),
        (CLEAN + "1,bf16,64,1,any", 5, "ts is 'any'"),
        (CLEAN + "1,bf16,64,1,0", 5, "positive whole number"),
        (CLEAN + "1,bf16,1.000,1,32", 5, "hdim_q is '1.000'"),
        (CLEAN + "1,bf16,64,1,32,7", 5, "'7' is in no column"),
        (CLEAN + "1,ANY,64,any,16", 5, "same problems as line 4"),
        (CLEAN + "2,bf16,64,1,32", 5, "version is '2', but must be 1"),
        (CLEAN.replace(",ts", ",tile"), 1, "'ts' is missing"),
        (CLEAN.replace(",ts", ",ts,pssk"), 1, "'pssk' is not known"),
        (CLEAN.replace(",ts", ",ts,ts"), 1, "'ts' is repeated"),
        ("", 1, "expected a UTF-8 CSV file"),
    ],
)
def test_a_bad_row_is_an_error_with_its_line(text, line, cause, install):
    path = install(text)
    with pytest.raises(wavec.Error, match=cause) as caught:
        tile("bf16", 64, 1)
    assert caught.value.location[:2] == (str(path), line)
    assert not isinstance(caught.value, wavec.Unsupported), "that would fall back to another back end"


def test_utf16_is_refused_by_name(install):
    install(CLEAN, "utf-16")
    with pytest.raises(wavec.Error, match="UTF-8"):
        tile("bf16", 64, 1)


def test_a_lookup_that_finds_nothing_names_the_column(install):
    install(CLEAN)
    with pytest.raises(
        wavec.Unsupported, match=r"gfx942/example\.csv has the hdim_q for dtype=fp16, hdim_q=136"
    ):
        tile("fp16", 136, 0)


def test_written_rows_are_read_back_and_served_at_once(install):
    path = install(f'{HEADER},Remarks\n1,any,64,any,128,"Mine, tuned"\n')
    assert tile("fp16", 64, 0) == 128
    REGISTRY.write(path, [{**row.values, "ts": 16} for row in REGISTRY.read(path)])
    assert tile("fp16", 64, 0) == 16
    assert REGISTRY.read(path)[0].values["note"] == "Mine, tuned"


def test_a_wrong_folder_is_an_error(install):
    with pytest.raises(wavec.Error, match="no folder named after a target"):
        tile("bf16", 64, 1)
