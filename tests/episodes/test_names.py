import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from episodes.errors import UserError
from episodes.names import ImageClass, name_classes, read_classes, readable


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("Golden_Retriever", "Golden Retriever"),
        ("001.Black_footed_Albatross", "Black footed Albatross"),
        ("n02099601", "golden retriever"),
        ("n02085620-Chihuahua", "Chihuahua"),
        ("03_tabby", "tabby"),
        ("747_jet", "747 jet"),
        ("3.5_inch_disk", "3.5 inch disk"),
        ("柴犬", "柴犬"),
        ("cafe\u0301", "café"),
        ("707-320", "707-320"),
        ("AnnualCrop", "Annual Crop"),
        ("pitted_surface", "pitted surface"),
        ("Apple___Black_rot", "Apple Black rot"),
        ("Greek/character01", "Greek character01"),
        *((name, name) for name in ["McDonald", "iPhone", "BMW", "F-16", "F/A-18", "A-", "GMC TrailBlazer"]),
        ("010", ""),
        ("17", ""),
        ("class_017", ""),
        ("n99999999", ""),
    ],
)
def test_names_from_labels(label, name):
    assert readable(label) == name


words = st.text(st.sampled_from("abXYé猫,;\"'|"), min_size=1, max_size=6).map(lambda text: f"x{text}")


@given(
    st.lists(st.tuples(words, words), min_size=2, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from([None, ["class", "name", "description"], [" Folder", "Class Name ", "DESCRIPTION"]]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.booleans(),
)
def test_a_table_reads_alike_however_it_is_saved(
    tmp_path_factory, texts, delimiter, header, end, encoding, untidy
):
    classes = [ImageClass(f"{number:03}", name, about) for number, (name, about) in enumerate(texts)]
    writer = csv.writer(buffer := io.StringIO(), delimiter=delimiter, lineterminator=end)
    writer.writerows([["My classes", "", ""], []] * untidy + [header] * bool(header))
    for each in classes:  # Spreadsheets drop leading zeros.
        writer.writerows([[int(each.id), each.name, each.description]] + [["", "", ""]] * untidy)
    path = tmp_path_factory.mktemp("table") / "names.csv"
    path.write_bytes(buffer.getvalue().encode(encoding))
    assert name_classes([each.id for each in classes], path) == classes


def test_columns_go_by_their_headings_and_rows_may_be_left_out(tmp_path):
    (tmp_path / "names.csv").write_text("name,notes,class\ntabby cat,mine,CAT\n")
    assert [each.name for each in name_classes(["cat", "big_dog"], tmp_path / "names.csv")] == [
        "tabby cat",
        "big dog",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"class,name\n1,cat\n2,dog\n1,owl\n", "two different rows"),
        (b"class,name\n1,cat\n22,dog\n", "no row for the classes 2"),
        (b"class,name\n1,cat\n2,\n", "line 3: the name is empty"),
        (b"class,name\n1,cat, small\n2,dog\n", "line 2: more than 2 cells"),
        (b'class,name\n1,"cat\n2,dog\n', "quotation marks"),
        (b"class,name\n1,caf\xe9\n2,dog\n", "not UTF-8"),
        (b"class,description\n1,small\n2,large\n", "no table with the columns class, name"),
        (b"", "holds no table"),
    ],
)
def test_bad_tables_are_refused(tmp_path, content, message):
    (tmp_path / "names.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        name_classes(["1", "2"], tmp_path / "names.csv")


def test_a_row_matches_exactly_or_by_an_unambiguous_spelling(tmp_path):
    (table := tmp_path / "names.csv").write_text("A,best\na,small\n10,ten\nSea Horse,fish\n")
    found = name_classes(["a", "A", "A-", "010", "10", "sea_horse"], table)
    assert [named.name for named in found] == ["small", "best", "A-", "", "ten", "fish"]
    with pytest.raises(UserError, match="no row for the classes sea_horse, sea-horse"):
        name_classes(["sea_horse", "sea-horse"], table)


def test_rows_without_images_may_be_classes(tmp_path):
    (table := tmp_path / "names.csv").write_text("class,name\nCAT,tabby\nowl,barn owl\n")
    found = name_classes(["cat", "dog"], table, extra_names=True)
    assert found == [ImageClass("cat", "tabby"), ImageClass("dog", "dog"), ImageClass("owl", "barn owl")]


@pytest.mark.parametrize("header", ["", "name\n", "Class\n", "label\n", "class,name\n"])
def test_one_column_is_enough_for_classes(tmp_path, header):
    (tmp_path / "names.csv").write_text(f"{header}sea_horse\nA-\nA\n010\ntext\nfolder\n")
    found = read_classes(tmp_path / "names.csv")
    assert [named.id for named in found] == ["sea_horse", "A-", "A", "010", "text", "folder"]
    assert found[0].name == "sea horse"
