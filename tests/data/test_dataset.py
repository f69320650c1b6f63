import csv
import io
from contextlib import suppress
from dataclasses import replace

import openpyxl
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from twostage._runtime.arrays import strings
from twostage.data import labels, table_files
from twostage.data.dataset import load_dataset, relabel
from twostage.data.labelling import NO_IMAGE, NOT_ONE_HOT, TWO_LABELS
from twostage.data.records import Dataset, LeftOut
from twostage.errors import TwostageError

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=250, suppress_health_check=list(HealthCheck)
)


def names(dataset):
    return [dataset.classes[label] if label >= 0 else None for label in dataset.labels]


def rows_without_files(ids):
    blank = strings("" for _ in ids)
    unlabelled = (blank == "").astype(int) - 2
    return Dataset(
        ids=strings(ids), paths=blank, labels=unlabelled, classes=(), patients=blank, lesions=blank, links=blank
    )


@pytest.fixture
def load(tree, table):
    """Load a table for the images i1, i2 and i3, or for the given files."""

    def run(text, files=("i1.jpg", "i2.jpg", "i3.jpg"), **options):
        return load_dataset([tree(*files)], labels=table(text), **options)

    return run


FORMS = {
    "plain": "image,label\ni1,nv\ni2,mel\ni3,nv\n",
    "shuffled, mark, CRLF": "\ufefflabel,image\r\nnv,i3\r\nmel,i2\r\nnv,i1",
    "tabs": "image\tlabel\tnote\ni1\tnv\ta, b\ni2\tmel\t\ni3\tnv\n",
    "semicolons, decimal commas": "sep=;\nimage;nv;mel\ni1;1,0;0,0\ni2;0,0;1,0\ni3;1,0;0,0\n",
    "no header": "i1,nv\ni2,mel\ni3,nv\n",
    "no header, ids last": "nv,i1\nmel,i2\nnv,i3\n",
    "no header, row numbers": "0,i1,nv\n1,i2,mel\n2,i3,nv\n",
    "title": "Image labels\nExported,2024\nName,Ann\n\nimage,label\ni1,nv\ni2,mel\ni3,nv\n",
    "title, unusual headings": "Study 7,\n,\nBild,Befund\ni1,nv\ni2,mel\ni3,nv\n",
    "title, no header": "Study\ni1,nv\ni2,mel\ni3,nv\n",
    "empty rows and columns": "\n,image,label,\n,,,\n,i1,nv,\n\n,i2,mel,\n ,i3,nv,,,\n",
    "pandas index": ",Unnamed: 0,image,kind\n0,5,i1,nv\n1,6,i2,mel\n2,7,i3,nv\n",
    "ids as the index": ",kind\ni1,nv\ni2,mel\ni3,nv\n",
    "repeated rows and header": "image,label\ni1,nv\ni2,mel\nimage,label\ni1,nv\ni3,nv\n",
    "spaces and case": ' Image ID , LABEL \n I1 ,nv \ni2, "mel"\ni3,NV.\ni1,nv\n',
    "extensions and paths": "file,dx\nC:\\data\\i1.JPG,nv\n./x/i2.png,mel\ni3_downsampled,nv\n",
    "words and their codes": "image,target,class\ni1,0,nv\ni2,1,mel\ni3,0,nv\n",
    "unusual label beside metadata": "image,age,sex,Befund\ni1,50,f,nv\ni2,60,m,mel\ni3,5,f,nv\n",
    "totals": "image,mel,nv\ni1,0,1\ni2,1,0\ni3,0,1\nTotal:,1,2\n",
    "booleans": "image,mel,nv\ni1,FALSE,TRUE\ni2,True,False\ni3,,1\n",
    "ISIC 2019 test": "image,mel,nv,UNK,score_weight,validation_weight\ni1,0.0,1.0,0.0,1.0,1.0\n"
    "i2,1.0,0.0,0.0,1.0,0.0\ni3,0.0,1.0,0.0,0.0,0.0\n",
    "HAM10000": "lesion_id,image_id,dx,dx_type,dataset\nH1,i1,nv,histo,a\nH2,i2,mel,histo,b\nH1,i3,nv,consensus,b\n",
    "PAD-UFES-20": "patient_id,lesion_id,smoke,diagnostic,itch,img_id\nP1,1,True,nv,False,i1.png\n"
    "P2,2,False,mel,True,i2.png\nP2,3,True,nv,False,i3.png\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_ordinary_form_gives_the_same_labels(load, form):
    dataset = load(FORMS[form])
    assert names(dataset) == ["nv", "mel", "nv"]
    assert len(dataset.classes) == 2
    assert dataset.left_out == ()


def test_a_workbook_reads_as_its_first_sheet(tree, tmp_path, notices):
    book = openpyxl.Workbook()
    for row in (["Labels"], [], ["image", "target", "patient"], [7, 1.0, 12], [8, 0, None]):
        book.active.append(row)
    book.create_sheet("Notes").append(["anything"])
    book.save(tmp_path / "labels.xlsx")
    dataset = load_dataset([tree("007.jpg", "008.jpg")], labels=tmp_path / "labels.xlsx")
    assert names(dataset) == ["1", "0"]
    assert dataset.patients.tolist() == ["12", ""]
    assert "2 sheets" in notices.text


@pytest.mark.parametrize(
    ("text", "expected", "classes"),
    [
        ("image,label\ni1,NA\ni2,None\ni3,", ["NA", "None", None], ("NA", "None")),
        ("image,label\ni1,10.0\ni2,2\ni3,NA", ["10", "2", None], ("2", "10")),
        ("i1,0.000e+00\ni2,1.200e+01\ni3,#REF!", ["0", "12", None], ("0", "12")),
        ("i1,0.0\ni2,1.0\ni3,0.0", ["0", "1", "0"], ("0", "1")),
        ("image,NV,MEL,UNK\ni1,0,1,0\ni2,1,0,0\ni3,0,0,1", ["MEL", "NV", "UNK"], ("NV", "MEL", "UNK")),
        ("image,0,1\ni1,0,1\ni2,1,0\ni3,0,1", ["1", "0", "1"], ("0", "1")),
        ("isic_id,malignant\ni1,0.0\ni2,0.0\ni3,0.0", ["0", "0", "0"], ("0",)),
        ("isic_id,target,patient_id,iddx_1\ni1,0,P,Benign\ni2,1,P,x\ni3,0,Q,y", ["0", "1", "0"], ("0", "1")),
        (
            "image_id,melanoma,seborrheic_keratosis\ni1,0.0,0.0\ni2,1.0,0.0\ni3,0.0,0.0",
            ["nevus", "melanoma", "nevus"],
            ("melanoma", "nevus"),
        ),
    ],
)
def test_class_names_and_their_order(load, text, expected, classes):
    dataset = load(text)
    assert (names(dataset), dataset.classes) == (expected, classes)


def test_isic_2020_asks_which_label_and_then_says_what_it_chose(load, notices):
    text = (
        "image_name,patient_id,lesion_id,sex,diagnosis,benign_malignant,target\n"
        "i1,IP_1,IL_1,male,unknown,benign,0\ni2,IP_1,IL_2,,melanoma,malignant,1\ni3,-1,NaN,female,nevus,benign,0\n"
    )
    with pytest.raises(TwostageError, match=r'"diagnosis", "benign_malignant", "target".*--label-column'):
        load(text)
    dataset = load(text, label_column="Target", group_column="sex")
    assert names(dataset) == ["0", "1", "0"]
    assert dataset.patients.tolist() == ["IP_1", "IP_1", ""]
    assert dataset.lesions.tolist() == ["IL_1", "IL_2", ""]
    assert dataset.links.tolist() == ["male", "", "female"]
    assert list(dataset.metadata) == ["diagnosis", "benign_malignant"]
    assert 'ids from "image_name"; labels from "target"; groups from "sex", "patient_id", "lesion_id"' in notices.text


def test_gaps_and_conflicts_are_listed_and_leave_the_image_unlabelled(load, notices):
    dataset = load("i0,nv\ni1,nv\ni2,mel\ni2.jpg,nv\n")
    assert names(dataset) == ["nv", None, None]
    assert dataset.left_out == (LeftOut("i0", NO_IMAGE), LeftOut("i2", TWO_LABELS, "mel and nv"))
    assert "No label for 2 of 3 images" in notices.text


def test_one_hot_rows_with_several_ones_or_none_are_listed(load):
    dataset = load("image,A,B\ni1,1,1\ni2,0,0\ni3,0,1\ni4,1,0\ni5,1,0\n", [f"i{n}.jpg" for n in range(1, 6)])
    assert names(dataset) == [None, None, "B", "A", "A"]
    assert dataset.left_out == (LeftOut("i1", NOT_ONE_HOT, "A and B"), LeftOut("i2", NOT_ONE_HOT, "none"))


@pytest.mark.parametrize(
    ("text", "files", "expected"),
    [
        ("id,label\n007,a\n7,b", ["007.jpg", "7.jpg"], ["a", "b"]),
        ("id,label\n007,a\n7,b", ["7.jpg"], ["b"]),
        ("id,label\n7.0,a\n8,b", ["007.jpg", "008.jpg"], ["a", "b"]),
        (",id,label\n0,1,a\n1,0,b", ["0.jpg", "1.jpg"], ["b", "a"]),
        ("id,file,label\n1,2.jpg,a\n2,1.jpg,b", ["1.jpg", "2.jpg"], ["b", "a"]),
        ("image,label\nx.1,a\nx.2,b", ["x.1.jpg", "x.2.jpg"], ["a", "b"]),
        ("image,label\nx.png,a\nx.jpg,b", ["x.jpg", "x.png"], ["b", "a"]),
        ("image,label\nx,a\ny_downsampled,b", ["x_downsampled.jpg", "y.jpg"], ["a", "b"]),
        ("image,label\ncafé,a", ["cafe\u0301.jpg"], ["a"]),
        ("path,label\nD:\\q\\1.jpg,a\np/1.jpg,b\nr/1.jpg,c", ["p/1.jpg", "q/1.jpg", "s/1.jpg"], ["b", "a", None]),
        ("path,label\np/1.jpg,a\nq/1.jpg,b", ["q/1.jpg"], ["b"]),
        ("path,label\ntrain/1.jpg,a\ntest/2.jpg,b", ["test/1.jpg", "test/2.jpg"], [None, "b"]),
    ],
)
def test_each_id_finds_its_own_file(load, text, files, expected):
    assert names(load(text, files)) == expected


def test_an_id_that_fits_two_files_is_refused(load):
    with pytest.raises(TwostageError, match=r'"1" .* fits both .*p.1\.jpg and .*q.1\.jpg'):
        load("image,label\n1,a", ["p/1.jpg", "q/1.jpg"])


def test_metadata_joins_class_folders_and_can_hold_the_label(tree, table):
    root = tree("mel/a.jpg", "nv/b.jpg")
    metadata = table("image,Lesion ID,age,grade\nb,L2,40,low\na,L1,,high\nc,L3,9,low")
    dataset = load_dataset([root], metadata=metadata)
    assert names(dataset) == ["mel", "nv"]
    assert dataset.lesions.tolist() == ["L1", "L2"]
    assert dataset.metadata["age"].tolist() == ["", "40"]
    assert names(load_dataset([root], metadata=metadata, label_column="grade")) == ["high", "low"]


def test_relabel_replaces_labels_and_keeps_rows_and_groups(table):
    before = replace(rows_without_files(["c", "a", "b"]), left_out=(LeftOut("x.jpg", "unreadable"),))
    before = relabel(before, labels=table("id,label,patient\na,old,P\nb,old,Q\ngone,old,R"))
    after = relabel(before, labels=table("id,label\na,y\nc,x"))
    assert after.ids.tolist() == ["c", "a", "b"]
    assert names(after) == ["x", "y", None]
    assert after.patients.tolist() == ["", "P", "Q"]
    assert after.left_out == (LeftOut("x.jpg", "unreadable"),)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no rows"),
        ("image,label\n", {}, "no rows"),
        ("image,label\nx,a", {}, r'none of the 1 ids .*"image".*first id is x; the first image is i1\.jpg'),
        ("image,age,sex\ni1,4,f", {}, "no label column"),
        ("image,case_num\ni1,1\ni2,2", {}, "no label column"),
        ("image,label\ni1,\nx,a", {}, "none of these images"),
        ("image,smoker,itch\ni1,1,1\ni2,0,0\ni3,1,0", {}, '"smoker", "itch".*--label-column'),
        ("image,A,B\ni1,1,0\ni2,0,1\ni3,1,0\ni4,2,1", {}, 'one-hot, but its column "A" holds "2"'),
        ("image,label,label\ni1,a,a\ni2,a,b", {}, "several columns that could be the label"),
        ("image,file,label\ni1,i2,a\ni2,i1,b", {}, '"image", "file".*--id-column'),
        ("image,label\ni1,a", {"group_column": "ward"}, r'no column "ward".*"image", "label"'),
        ("image,label\ni1,a\ni2,nevus, blue", {}, r"row 3 .*3 cells"),
        ('image,label\ni1,"a\ni2,b', {}, "quotation mark"),
        ("image,label,patient\ni1,a,P\ni1,a,Q", {}, r'i1 several values of "patient"'),
        ("image,label\ni1,a".encode("utf-16-le"), {}, "UTF-8"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused_with_the_cause(load, text, options, message):
    with pytest.raises(TwostageError, match=message):
        load(text, **options)


def test_missing_and_damaged_tables_are_named(tree, table, tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path / "root", table("text", "broken.xlsx")):
        with pytest.raises(TwostageError, match=path.name):
            load_dataset([tree("a.jpg")], labels=path)


@pytest.mark.parametrize(
    ("module", "limit"),
    [(table_files, "MAX_BYTES"), (table_files, "MAX_CELLS"), (table_files, "MAX_COLUMNS"), (labels, "MAX_CLASSES")],
)
def test_limits_are_refused(load, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(TwostageError, match="limit"):
        load(FORMS["plain"])


@seeded
@given(
    truth=st.dictionaries(
        st.integers(0, 999).map("ISIC_{:04}".format),
        st.sampled_from(["mel", "NA", "None", "nevus, blue", 'a "b"', "x;y", "Größe", "target"]),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t"),
    header=st.sampled_from([None, ["image", "label"], ["Image Name", "DX"], ["Bild", "Befund"]]),
    title=st.sampled_from([[], [["Labels"]], [["Labels of 2024", ""], []]]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    suffix=st.sampled_from(["", ".jpg", "_downsampled"]),
    index=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_way_of_saving_a_table_reads_back(table, truth, separator, header, title, ending, suffix, index, quoting):
    assume(header or set(truth.values()) != {"x;y"})  # Nothing then tells which mark is the separator.
    rows = [[row] * index + [name + suffix, label] for row, (name, label) in enumerate(truth.items())]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows(title + ([[""] * index + header] if header else []) + rows)
    dataset = relabel(rows_without_files(sorted(truth)), labels=table(text.getvalue()))
    assert names(dataset) == [truth[name] for name in sorted(truth)]
    assert dataset.left_out == ()


PIECES = [*',,,;\t"\n\n\n\r 01/\\.²\0', "i1", "i2", "image", "label", "id", "patient", "1.0", "nan", "\ni1,"]


@settings(seeded, max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join) | st.binary(max_size=30))
def test_any_file_gives_a_dataset_or_our_own_error(table, content):
    with suppress(TwostageError):
        dataset = relabel(rows_without_files(["i1", "i2", "1", "a/1"]), labels=table(content))
        assert len(dataset.labels) == 4
        assert dataset.counts.all()


def test_the_full_isic_2019_tables_give_the_published_counts(real):
    truth = real / "isic2019_labels/ISIC_2019_Training_GroundTruth.csv"
    ids = [line.split(",")[0] for line in truth.read_text().splitlines()[1:]]
    dataset = relabel(
        rows_without_files(ids), labels=truth, metadata=truth.with_name("ISIC_2019_Training_Metadata.csv")
    )
    counts = {"NV": 12875, "MEL": 4522, "BCC": 3323, "BKL": 2624, "AK": 867, "SCC": 628, "VASC": 253, "DF": 239}
    assert dict(zip(dataset.classes, dataset.counts, strict=True)) == counts
    assert (dataset.lesions == "").sum() == 2084


def test_the_archives_own_export_agrees_with_the_challenge_table(real):
    folder = real / "isic2016"
    official = load_dataset([folder / "train"], labels=folder / "ISBI2016_ISIC_Part3_Training_GroundTruth.csv")
    assert official.counts.tolist() == [727, 173]
    with pytest.raises(TwostageError, match=r"benign_malignant.*--label-column"):
        load_dataset([folder / "train"], labels=folder / "archive_metadata_train.csv")
    export = load_dataset(
        [folder / "train"], labels=folder / "archive_metadata_train.csv", label_column="benign_malignant"
    )
    assert sum(map(str.__eq__, map(str, names(export)), names(official), strict=True)) > 890
