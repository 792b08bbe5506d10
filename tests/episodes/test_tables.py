import pytest

from episodes.errors import UserError
from episodes.tables import read_table

TRIPLES = {"head": ["head"], "relation": ["relation"], "tail": ["tail"]}
ENTITIES = {"id": ["id"], "name": ["name"], "description": ["description"]}


@pytest.fixture
def read(tmp_path):
    def cells(text, columns, required, name="table.csv"):
        (tmp_path / name).write_text(text)
        return [list(row.values()) for row in read_table(tmp_path / name, columns, required)]

    return cells


@pytest.mark.parametrize(
    "header", ["", "entity1, relation, entity2\n", "e1,rel,e2\n", "From,Type,To\n", "head,link,other\n"]
)
def test_a_header_is_never_a_triple(read, header):
    assert read(header + "cat,eats,fish\ndog,has,fur", TRIPLES, 3) == [
        ["cat", "eats", "fish"],
        ["dog", "has", "fur"],
    ]


def test_a_triple_that_resembles_a_header_is_kept(read):
    assert len(read("head,part_of,body\nwheel,part_of,car", TRIPLES, 3)) == 2


@pytest.mark.parametrize("header", ["id,title,description", "id,headline,description", "QID,Wort,Sinn"])
def test_unknown_headings_go_by_position_and_say_so(read, header, caplog):
    assert read(header + "\nQ1,cat,small\nQ2,dog,loud", ENTITIES, 1) == [
        ["Q1", "cat", "small"],
        ["Q2", "dog", "loud"],
    ]
    assert "is taken as the name" in caplog.text


def test_a_column_of_notes_is_not_guessed_to_be_names(read, caplog):
    assert read("id,notes\nQ1,mine", ENTITIES, 1) == [["Q1", "", ""]]
    assert "notes is not read" in caplog.text
    with pytest.raises(UserError, match="Its header is id, notes"):
        read("id,notes\nQ1,mine", ENTITIES, 2)


@pytest.mark.parametrize("above", ["", "name\n", "My list\n\nID\n", "sep=,\nname\n", "# From me\n# Today\n"])
def test_a_plain_list(read, above):
    rows = read(above + "cat\ntench, Tinca tinca\ndescription\n", ENTITIES, 1, "list.txt")
    assert [id for id, *_ in rows] == ["cat", "tench, Tinca tinca", "description"]


def test_the_one_column_left_is_the_one_key_left(read):
    assert read("description,title,id\nsmall,cat,Q1", ENTITIES, 1) == [["Q1", "cat", "small"]]


def test_a_header_alone_is_no_table(read):
    with pytest.raises(UserError, match="holds no table"):
        read("entity1,relation,entity2", TRIPLES, 3)
