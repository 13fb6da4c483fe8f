"""Box files, and with them all tables, as people and spreadsheets save them."""

import pytest
from numpy.testing import assert_allclose

from facealign_jax import InputError
from facealign_jax.data.boxes import read_box_csv

HEADER, ROW = "image,x0,y0,x1,y1\n", "sub/zoë 1.jpg,1,2.5,30,40\n"
CSV = HEADER + ROW
SEMICOLONS = CSV.replace(",", ";").replace("2.5", "2,5")


def read(content, folder):
    (folder / "b.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_box_csv(folder / "b.csv")


@pytest.mark.parametrize(
    "content",
    [
        CSV.strip(),
        "\ufeff" + CSV.replace("\n", "\r\n") + ",,,,\r\n",
        CSV.replace("\n", "\r"),
        CSV.replace(",", ", ").replace("image", "Image").replace("/", "\\"),
        'x0,x1,y0,y1,note,image\n1,30,2.5,40,"a, ""b""\nc",sub/zoë 1.jpg',
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace("y1", "y1;notes, if any"),
        SEMICOLONS.replace(";", "\t").encode("utf-16"),
        SEMICOLONS.encode("cp1252"),
        CSV.replace("2.5", '"2,5"'),
        CSV.replace(",", "|"),
        "Image boxes, study 2,,,\nname,Ann\n,,,,\n" + CSV,
        '"","image","x0","y0","x1","y1"\n"1",' + ROW,
        HEADER + CSV,
        "filename,width,height,xmin,ymin,xmax,ymax\n" + ROW.replace("jpg,", "jpg,640,480,"),
        *(
            f"{names}\n{ROW}"
            for names in ("file,left,top,right,bottom", "path,x1,y1,x2,y2", "Image Path,X_0,Y_0,X_1,Y_1")
        ),
        *(
            f"image,{names}\nsub/zoë 1.jpg,1,2.5,29,37.5\n"
            for names in (
                "x,y,w,h",
                "left,top,width,height",
                "x_1,y_1,width,height",
                "bbox_x,bbox_y,bbox_w,bbox_h",
            )
        ),
    ],
)
def test_every_form_gives_the_same_box(content, tmp_path):
    (row,) = read(content, tmp_path)
    assert row.still.path == tmp_path / "sub/zoë 1.jpg"
    assert_allclose(row.box, [1, 2.5, 30, 40])


@pytest.mark.parametrize(
    ("header", "numbers", "box"),
    [
        ("image;x0;y0;x1;y1", "1,250;2,5;1.030,5;1.040", [1.25, 2.5, 1030.5, 1040]),
        ("image;x0;y0;x1;y1", "1.250;2.5;1,030.5;1,040", [1.25, 2.5, 1030.5, 1040]),
        ("image\tx0\ty0\tx1\ty1", "1.250\t2.500\t30.000\t40.000", [1.25, 2.5, 30, 40]),
        ("image;x0;y0;x1;y1", "1,5e0;-2,5;1 030,5;4E+1", [1.5, -2.5, 1030.5, 40]),
    ],
)
def test_the_other_numbers_tell_decimals_from_thousands(header, numbers, box, tmp_path):
    assert_allclose(read(f"{header}\na.jpg{header[5]}{numbers}\n", tmp_path)[0].box, box)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ROW, "must name the columns"),
        (CSV.replace("x1,y1", "a,b"), "columns of a box"),
        (CSV.replace("y1", "y1,x2,y2"), "points and not boxes"),
        (CSV.replace("y1", "y1,X0"), "several columns are named x0"),
        (CSV.replace("2.5", "2,5"), "line 2: 6 values"),
        (CSV.replace(",40", ""), "line 2: 4 values"),
        (CSV.replace("30", "1"), "line 2: bad box"),
        (CSV.replace("30", "NA"), "line 2: bad box"),
        (CSV.replace("30", "30px"), "line 2: '30px' is not a number"),
        ("image;x0;y0;x1;y1\na.jpg;10;20;1.030;1.040\n", "line 2: 1.030 may have decimals or thousands"),
        (CSV.replace("y1", "y1,note").replace("40", '40,"blurry') + ROW, "line 2: a quote is not closed"),
        (CSV.replace("y1", "y1,note").replace("40", '40,"a') + ROW.replace("40", '40,5"'), "line 2: a quote"),
        (HEADER + "a.jpg,1.25,2.25,30.25,40.25\na.jpg,1.25,2.25,30.25,4", "cut off"),
        (CSV.encode("utf-32-le"), "not text"),
    ],
)
def test_a_bad_table_says_why(content, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(content, tmp_path)


@pytest.mark.parametrize("last", ["40.5", "40"])
def test_a_last_number_may_have_fewer_decimals_unless_the_others_are_padded(last, tmp_path):
    start = HEADER + "a.jpg,1.25,2.25,30.25,40.25\n"
    assert read(f"{start}a.jpg,1.25,2.25,30.25,{last}", tmp_path)[1].box[3] == float(last)
    with pytest.raises(InputError, match="cut off"):
        read(f"{start}a.jpg,1.50,2.25,30.25,{last}", tmp_path)


def test_a_name_in_another_code_page_is_put_down_to_the_encoding(cli, tmp_path):
    (tmp_path / "b.csv").write_bytes(CSV.replace("zoë", "Иван").encode("cp1251"))
    status, _, err = cli("predict", "--boxes", tmp_path / "b.csv", "--model", "sdm")
    assert status == 1 and "line 2" in err[0] and "save it in UTF-8" in err[0]


def test_the_tables_that_went_wrong(shared):
    folder = shared / "hard_inputs/boxes"
    clean = read_box_csv(folder / "clean.csv")
    for path in set(folder.glob("*.csv")) - {folder / "unclosed_quote.csv"}:
        rows = read_box_csv(path)
        assert [row.still for row in rows] == [row.still for row in clean]
        assert_allclose([row.box for row in rows], [row.box for row in clean])
