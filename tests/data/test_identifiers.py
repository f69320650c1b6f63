import re
import shlex

import numpy as np
import openpyxl
import pytest

from twostage._runtime.arrays import strings
from twostage.data.dataset import load_dataset, relabel
from twostage.data.features import read_features
from twostage.data.groups import link
from twostage.data.identifiers import described_ids, firsts, name_links, shared_ids
from twostage.data.records import Fingerprints
from twostage.errors import TwostageError

HASH, OTHER = "0123456789abcdef" * 2, "fedcba9876543210" * 2
UUID, UUID2 = "6a1a8339-601b-4a5c-8a57-c5da59d93a0f", "00c7175f-da92-4676-8a2d-8bdf08cc06f1"
FILES = [f"s{n:02}.jpg" for n in range(24)]
TRIPLES, APART = [n // 3 for n in range(24)], list(range(24))
ID_HEADINGS = (
    "case_id|Case|CaseNo|case #|midas_record_id|group|group_id|MRN|Medical Record Number|participant|SubjectID|pt_id"
    "|id_paciente|patient_name|anon_patient_id|family_id|visitid|study_id|widget_uuid|source_image|id"
)
OTHER_HEADINGS = (
    "age|age_group|patient_age|site_id|hospital_id|Clinic ID|class_id|dx_code|fold|dataset|source|year|camera_id"
    "|rater_id|pixels_x|icd10_code|acquisition_day|image_no|no_of_moles|diameter_1|skin_type"
)


def known(ids, **given):
    fields = dict.fromkeys(("hashes", "patients", "lesions", "links"), [""] * len(ids)) | given
    columns = {name: strings(values) for name, values in fields.items()}
    return Fingerprints(ids=strings(ids), thumbnails=np.empty((len(ids), 0, 32, 32), np.uint8), **columns)


def of(dataset):
    return known(dataset.ids, patients=dataset.patients, lesions=dataset.lesions, links=dataset.links)


def groups(dataset):
    return link(dataset if isinstance(dataset, Fingerprints) else of(dataset)).groups.tolist()


def csv(columns):
    return "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)])


@pytest.fixture
def load(tree, table):
    """Load 24 labelled images with further columns."""

    def run(columns, prefix="", **options):
        files = [prefix + name for name in FILES]
        text = csv({"image": files, "label": ["mel", "nv"] * 12} | columns)
        root = tree(*(f"{prefix}set/{name}" for name in files))
        return load_dataset([root / f"{prefix}set"], labels=table(text), **options)

    return run


@pytest.mark.parametrize(
    "names",
    [
        ["ISIC_1", f"ISIC_1_jpg.rf.{HASH}", f"ISIC_1_JPG.rf.{OTHER}"],
        [f"ISIC_1_jpg.rf.{HASH}", f"ISIC_1_jpg.rf.{HASH}_jpg.rf.{OTHER}", f"ISIC_1_jpg-rf-{OTHER}_jpg.rf.{HASH}"],
        ["left arm (2).v1", f"left-arm-2-v1_png.rf.{HASH}", f"train/left-arm-2-v1_jpeg_jpg.rf.{OTHER}.jpg"],
        ["ISIC_1", f"basal cell_original_ISIC_1.jpg_{UUID}", f"basal cell_original_ISIC_1.jpg_{UUID2}"],
        ["7", f"mel_original_7.png_{UUID}", f"output_original_mel_original_7.png_{UUID}.png_{UUID2}"],
        [f"ISIC_1_jpg.rf.{HASH}", f"mel_original_ISIC_1-jpg_{UUID}_jpg.rf.{HASH}", f"mel_original_ISIC_1.jpg_{UUID}"],
    ],
)
def test_augmented_files_are_copies_of_their_source_in_one_set_and_across_two(names):
    others = ["ISIC_10", f"ISIC_11_jpg.rf.{HASH}", f"mel_original_ISIC_12.jpg_{UUID}"]
    assert name_links(known(names + others))[0].tolist() == [0, 0, 0, 3, 4, 5]
    assert shared_ids(known(names[1:] + others), known(names[:1])).tolist() == ["id", "id", "", "", ""]
    assert shared_ids(known(names[:1] + others), known(names[2:])).tolist() == ["id", "", "", ""]


@pytest.mark.parametrize("source", ["1", "images", "download-3-", "IMG_0412", "-"])
def test_a_name_that_different_pictures_may_have_had_makes_a_group_and_no_copies(source):
    rows = known([f"{source}_jpg.rf.{HASH}", f"{source}_jpg.rf.{OTHER}", f"2_jpg.rf.{HASH}"])
    assert name_links(rows)[0].tolist() == [0, 1, 2]
    assert groups(rows) == [0, 0, 1]


def test_a_browsers_stock_name_is_not_shared_by_two_sets():
    ours, theirs = (known([f"images-2-_jpg.rf.{digest}", f"15_jpg.rf.{digest}"]) for digest in (HASH, OTHER))
    assert shared_ids(ours, theirs).tolist() == ["", "id"]


def test_augmentor_tells_which_folders_file_it_copied(tree):
    files = [
        name for c in ("mel", "nv") for name in (f"Train/{c}/1.jpg", f"Train/{c}/output/{c}_original_1.jpg_{UUID}.jpg")
    ]
    root = tree(*files) / "Train"
    for sources in ([root], [root / "mel", root / "nv"]):
        dataset = load_dataset(sources)
        assert (dataset.classes, dataset.labels.tolist()) == (("mel", "nv"), [0, 0, 1, 1])
        assert name_links(of(dataset))[0].tolist() == [0, 0, 2, 2]


def test_a_folder_of_class_folders_is_no_class_beside_them(tree):
    assert load_dataset([tree("source/mel/a.jpg", "output/mel/b.jpg", "output/nv/c.jpg")]).classes == ()


def test_pad_ufes_names_give_patient_and_lesion_as_its_table_does(tree, table):
    root = tree("a/PAT_8_15_820.png", "a/PAT_8_16_3.png", f"a/PAT_9_15_1_png.rf.{HASH}.jpg", "a/x.png", "b/y.png")
    dataset = load_dataset([root / "a"])
    assert (dataset.patients.tolist(), dataset.lesions[0]) == (["PAT_8", "PAT_8", "PAT_9", ""], "15")
    assert groups(dataset) == [0, 0, 1, 2]
    test = load_dataset([root / "b"], metadata=table("img_id,patient_id,lesion_id\ny.png,PAT_9,15"))
    assert shared_ids(of(dataset), of(test)).tolist() == ["", "", "lesion", ""]


@pytest.mark.parametrize("name", ID_HEADINGS.split("|"))
def test_an_id_column_links(load, name):
    for form in ("{}", "70{:02}", "K-{}"):
        assert groups(load({name: [form.format(n + 1) for n in TRIPLES]})) == TRIPLES


@pytest.mark.parametrize("name", OTHER_HEADINGS.split("|"))
def test_a_column_that_describes_neither_links_nor_asks(load, name):
    dataset = load({name: [7001 + n for n in TRIPLES]}, label_column="label")
    assert groups(dataset) == APART
    assert name in dataset.metadata


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("group", ["train", "train", "test"] * 8),
        ("group", ["control", "control", "treated"] * 8),
        ("group", [1, 2] * 12),
        ("case", [0, 0, 1] * 8),
        ("visit", [1, 2, 3] * 8),
        ("biopsy", ["punch", "shave", "excision", "curettage"] * 6),
        ("study_id", ["S1", "S1", "S2"] * 8),
        ("record_id", range(1, 25)),
        ("taken", [f"2021-03-0{n + 1}" for n in TRIPLES]),
        ("bracket", [f"{10 * n}-{10 * n + 9}" for n in TRIPLES]),
        ("asymmetry", [n * 5 % 7 for n in APART]),
        ("contrast", [n / 8 for n in TRIPLES]),
    ],
)
def test_values_that_are_no_ids_neither_link_nor_ask(load, name, values):
    dataset = load({name: values})
    assert groups(dataset) == APART
    assert described_ids(of(dataset)) == []


@pytest.mark.parametrize(
    ("name", "values", "linked"),
    [
        ("Akte", [7001 + n for n in TRIPLES], TRIPLES),
        ("who is it", [f"AB-{n}" for n in TRIPLES], TRIPLES),
        ("animal", TRIPLES, TRIPLES),
        ("tray_id", [5 + n // 8 for n in APART], [n // 8 for n in APART]),
    ],
)
def test_a_doubtful_column_is_asked_about_and_both_answers_work(load, notices, name, values, linked):
    with pytest.raises(TwostageError, match=f'"{name}" .* may be an id') as error:
        load({name: values})
    yes, no = (shlex.split(text)[0] for text in re.findall(r"give --group-column (.*?)\.", str(error.value)))
    assert groups(load({name: values}, group_column=yes)) == linked
    assert groups(load({name: values}, group_column=no)) == APART
    assert groups(load({name: values}, ask=False)) == APART
    assert "is not used" in notices.text


def test_several_ids_all_link_and_their_numbers_do_not_mix(load):
    def only(first, second):
        return [5 if n in (first, second) else 100 + n for n in APART]

    columns = {"patient_id": only(0, 1), "MRN": only(1, 2), "case_id": only(2, 3), "ward": only(3, 4)}
    columns |= {"record_id": only(6, 7), "subject": only(8, 9)}
    assert groups(load(columns, group_column="ward"))[:11] == [0, 0, 0, 0, 0, 1, 2, 2, 3, 3, 4]
    assert groups(load(columns, group_column="ward, no:MRN"))[:5] == [0, 0, 1, 1, 1]


def test_an_id_is_not_taken_for_the_label_and_a_group_can_be_the_label(tree, table):
    root, kinds = tree(*FILES), ["mel", "nv", "bcc"] * 8
    dataset = load_dataset([root], labels=table(csv({"MRN": TRIPLES, "record": TRIPLES, "file": FILES, "x": kinds})))
    assert (dataset.classes, groups(dataset)) == (("bcc", "mel", "nv"), TRIPLES)
    dataset = load_dataset([root], labels=table(csv({"file": FILES, "group": TRIPLES})))
    assert (len(dataset.classes), groups(dataset)) == (8, APART)


def test_an_image_in_two_cases_joins_them(tree, table):
    text = "image,case_id\na,C1\nb,C1\nb,C2\nc,C2\nd,C3\ne,C3"
    assert groups(load_dataset([tree(*(f"{n}.jpg" for n in "abcde"))], metadata=table(text))) == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("ours", "named", "theirs", "shared"),
    [
        ("case_id", None, "Case No", "group"),
        ("case_id", "case_id", "case_id", "group"),
        ("MRN", None, "patient_id", "patient"),
        ("case_id", None, "family_id", ""),
        ("lesion_id", None, "patient_id", ""),
    ],
)
def test_two_sets_compare_ids_of_one_kind(load, ours, named, theirs, shared):
    train = load({ours: [f"{n + 998:06}" for n in TRIPLES]}, group_column=named)
    test = load({theirs: [('"1,002"', "998.0")[n] if n < 2 else n + 5000 for n in TRIPLES]}, prefix="t")
    assert shared_ids(of(train), of(test)).tolist() == [shared if n in (0, 4) else "" for n in TRIPLES]


@pytest.mark.parametrize("owner", ["patient_id", "case_id"])
def test_numbers_that_start_again_for_each_patient_are_read_within_the_patient(load, owner):
    columns = {owner: [f"P{n}" for n in TRIPLES], "lesion": [1, 1, 2] * 8, "visit_id": ["V1", "V2", "V3"] * 8}
    train = load(columns | {"lesion_no": [1, 2, 2] * 8})
    assert groups(train) == TRIPLES
    test = load(columns | {owner: [f"P{n + 7}" for n in TRIPLES]}, prefix="t")
    assert (shared_ids(of(train), of(test)) != "").tolist() == [n == 7 for n in TRIPLES]


def test_cases_are_not_taken_for_numbers_within_their_lesions(load):
    assert groups(load({"case_id": [n + 1 for n in TRIPLES], "lesion": [1, 2, 3] * 8})) == TRIPLES


def test_a_lesion_is_shared_only_with_its_own_patient_or_an_unknown_one():
    ours = known(["a", "b", "c"], patients=["P", "Q", "R"], lesions=["1", "2", "3"])
    theirs = known(["x", "y", "z"], patients=["S", "Q", ""], lesions=["1", "2", "3"])
    assert shared_ids(ours, theirs).tolist() == ["", "lesion", "lesion"]


def test_an_archives_lesion_id_under_two_patients_still_joins_them():
    lesions = [f"IL_000000{n}" for n in (1, 1, 2, 3)]
    assert groups(known(list("abcd"), patients=list("PQRS"), lesions=lesions)) == [0, 0, 1, 2]


def test_the_description_counts_the_images_that_have_each_id(load):
    dataset = load({"patient": ["P", "P", "Q", "NaN"] + [""] * 20, "case_id": TRIPLES})
    assert described_ids(of(dataset)) == ["patient (3 of 24 images)", "case id (24 of 24 images)"]
    assert described_ids(known(["a1", f"a1_jpg.rf.{HASH}", "b"])) == ["file name (2 of 3 images)"]


def test_merged_cells_fill_down_and_blank_ones_do_not(tree, tmp_path):
    book = openpyxl.Workbook()
    rows = [["P", "a", "mel"], [None, "b"], [], [None, "c", "nv"], ["Q", "d", "nv"], [None, "e", "nv"]]
    for row in [["Study 7"], ["patient_id", "image", "dx"], *rows]:
        book.active.append(row)
    for cells in ("A1:C1", "A3:A6", "C3:C4"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "labels.xlsx")
    dataset = load_dataset([tree(*(f"{n}.jpg" for n in "abcde"))], labels=tmp_path / "labels.xlsx")
    assert dataset.patients.tolist() == ["P", "P", "P", "Q", ""]
    assert (dataset.labels.tolist(), dataset.left_out) == ([0, 0, 1, 1, 1], ())


def test_headings_merged_over_two_rows_are_still_the_header(tree, tmp_path):
    book = openpyxl.Workbook()
    for row in (["image", "patient", "dx", "Size"], [None, None, None, "long", "short"], ["a", "P", "mel", 4, 3]):
        book.active.append(row)
    book.active.append(["b", "Q", "nv", 2, 1])
    for cells in ("A1:A2", "B1:B2", "C1:C2", "D1:E1"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "labels.xlsx")
    dataset = load_dataset([tree("a.jpg", "b.jpg")], labels=tmp_path / "labels.xlsx")
    assert (dataset.patients.tolist(), dataset.classes) == (["P", "Q"], ("mel", "nv"))


def test_merged_cells_saved_as_csv_are_pointed_out(load, notices):
    load({"patient": ["" if n % 3 else f"P{n}" for n in APART]})
    assert "merged cells" in notices.text


def test_a_table_among_the_images_gives_ids_and_metadata_but_no_labels(tree, table):
    root = tree(*(f"{part}/{n}.jpg" for part in ("test", "train") for n in (1, 2)))
    table("image,patient_id,sex,label\n1.jpg,P,f,mel\n2.jpg,Q,m,nv", "root/test/metadata.csv")
    table("id,patient_id\n1,R\n2,P", "root/train/info.csv")
    dataset = load_dataset([root])
    assert dataset.patients.tolist() == ["P", "Q", "R", "P"]
    assert (dataset.metadata["sex"].tolist(), dataset.classes) == (["f", "m", "", ""], ())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("empty.csv", ""),
        ("binary.csv", b"\xff\0\1"),
        ("quote.csv", 'image,patient\n"1.jpg,P'),
        ("broken.xlsx", "text"),
        ("other.csv", "image,patient_id\nx.jpg,P\ny.jpg,P"),
        ("orders.csv", "id,patient_id\n1,P\n2,P\n77,P"),
        ("pixels.csv", "pixel0,pixel1,label\n1,2,0\n2,1,0"),
        ("_classes.csv", "filename,skin tag,mole\n1.jpg,1,0\n2.jpg,0,1"),
        ("guesses.csv", "id,predicted,score\n1,mel,.5\n2,nv,.4"),
        ("report/predictions.csv", "image,group,fold\n1,7,0\n2,7,0"),
    ],
)
def test_an_unrelated_or_broken_table_among_the_images_changes_nothing(tree, table, name, content):
    root = tree("mel/1.jpg", "nv/2.jpg", "report/results.json")
    table(content, f"root/{name}")
    dataset = load_dataset([root])
    assert (groups(dataset), dataset.metadata, dataset.classes) == ([0, 1], {}, ("mel", "nv"))


@pytest.mark.parametrize("among_images", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "image_name_1,image_name_2\nb,a\nb,gone\ngone,c\ne,f",
        "ISIC_id,ISIC_id_paired,partition\na,b,train\nc,b,train\nf,e,train",
        "a.jpg,b.jpg\nc.jpg,a.jpg\ne.jpg,f.jpg",
        "image,duplicate_of\na,\nb,a\nc,a\nd,NaN\ne,NaN\nf,e",
        "original,duplicate\na,b\na,c\ne,f",
        "file_a,file_b,is_duplicate\na,b,1\nb,c,1\nc,d,0\ne,f,1",
    ],
)
def test_listed_duplicates_join_in_chains(tree, table, text, among_images):
    root = tree(*(f"{n}.jpg" for n in "abcdef"))
    path = table(text, "root/pairs.csv" if among_images else "pairs.csv")
    assert groups(load_dataset([root], metadata=None if among_images else path)) == [0, 0, 0, 1, 2, 2]


def test_a_list_given_with_either_set_pairs_their_images(tree, table):
    root, pairs = tree("train/a.jpg", "train/b.jpg", "test/y.jpg", "test/z.jpg"), table("image_1,image_2\nb,x\nx,z")
    for for_train, for_test in ((pairs, None), (None, pairs), (pairs, pairs)):
        train, test = (
            load_dataset([root / part], metadata=t) for part, t in (("train", for_train), ("test", for_test))
        )
        assert shared_ids(of(train), of(test)).tolist() == ["", "group"]


@pytest.mark.parametrize("name", ["case_id", "MRN", "record_no", "family_id"])
@pytest.mark.parametrize("ids", [{"image": FILES}, {}])
def test_ids_in_a_table_of_features_link_and_are_no_features(table, name, ids):
    columns = {name: [7001 + n for n in TRIPLES], "label": [0, 1] * 12, "f0": np.arange(24) / 7, "f1": [0.5] * 24}
    features, dataset, *_ = read_features(table(csv(ids | columns)))
    assert (features.shape, groups(relabel(dataset, labels=None))) == ((24, 2), TRIPLES)


def test_the_published_tables_link_by_lesion_alone(real):
    folder = real / "ham_lesions"
    dataset = load_dataset([folder])
    assert described_ids(of(dataset)) == ["lesion (3,016 of 3,016 images)"]
    assert len(set(firsts(dataset.lesions))) == 1850
    export = load_dataset([real / "isic2016/train"], metadata=real / "isic2016/archive_metadata_train.csv")
    assert described_ids(of(export)) == []
