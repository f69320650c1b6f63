import base64
import copy
import csv
import io
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

import twostage
from twostage.formats.results import Scored
from twostage.report import tables, write_report
from twostage.report.escaping import latex, markdown


def text(folder, name="report.html"):
    return (folder / name).read_text("utf-8")


def figures(folder):
    """Return the text in each figure, which must be well-formed and free of undefined numbers."""
    found = {}
    for path in folder.glob("figures/*.svg"):
        root = ElementTree.parse(path).getroot()
        assert not any(re.search("nan|inf", node.get("d", "")) for node in root.iter())
        found[path.stem] = list(root.itertext())
    return found


def csv_rows(folder):
    return list(csv.DictReader(io.StringIO(text(folder, "table.csv"))))


def changed(results, **data):
    return replace(results, data=copy.deepcopy(results.data) | data)


def test_the_tables_hold_the_scores_and_their_intervals(two):
    rows = csv_rows(two.folder)
    assert [row["technique"] for row in rows] == [entry["name"] for entry in two.techniques]
    assert (rows[-1]["status"], rows[-1]["validation_auc"]) == ("skipped", "")
    for part in ("validation", "test"):
        metrics = two[two.best][part]
        value, (low, high) = metrics["auc"], metrics["intervals"]["auc"]
        written = [float(rows[0][f"{part}_auc{end}"]) for end in ("", "_low", "_high")]
        assert written == pytest.approx([value, low, high], abs=1e-6)
        assert f"{value:.3f} ({low:.3f} to {high:.3f})" in text(two.folder, "table.md")
        assert re.search(rf"{value:.3f} .*\n.*\({low:.3f} to {high:.3f}\)", text(two.folder, "table.tex"))


def test_the_coloured_table_has_each_value_under_its_title_and_bands_it_as_printed(two):
    results = changed(two)
    metrics = results[results.best]["validation"]
    metrics["per_class"]["malignant"] |= {"precision": 0.846, "recall": 0.496, "f1": 0.494}
    table = tables.coloured(results, "validation")
    titles = zip([title for title, count in table.spans for _ in range(count)], table.head, strict=True)
    cells = dict(zip(titles, table.rows[0], strict=True))
    bands = [cells["malignant", name].kind.split()[-1] for name in ("Prec.", "Recall", "F1")]
    assert bands == ["high", "middle", "low"]
    assert cells["Macro", "F1"].value == metrics["macro_f1"]


def test_the_methods_say_what_was_run(two, eight):
    binary, multiple = text(two.folder, "methods.md"), text(eight.folder, "methods.md")
    for fact in (
        "200 images",
        "5-fold",
        "2 epochs",
        "0.05",
        "smote (k = 3",
        "augment gave no",
        "test set of 52",
        "leaky",
    ):
        assert fact in binary
    assert "repeated 2 times" in multiple and "softmax" in multiple
    assert "test set" not in multiple and "leaky" not in multiple


def test_the_page_says_what_it_must(two, tmp_path):
    page = text(two.folder)
    assert page.count("not a medical device") == 1
    assert "<code>threshold</code>" in page and "twostage balance-all" in page
    assert "Test classes that training lacked" in page and "UNK" in page
    assert "no pictures to show" in page and "synthetic" not in page
    write_report(changed(two, synthetic=True), tmp_path)
    assert "images are synthetic" in text(tmp_path).split("<main>")[0]


def test_each_thumbnail_is_of_its_own_image(pictured, tmp_path):
    write_report(pictured, tmp_path)
    shown = re.findall(r'base64,([^"]+)"[^>]*>\s*<b>. (\w+)', text(tmp_path))
    assert len(shown) > 16
    for picture, label in shown:
        red, _, blue = Image.open(io.BytesIO(base64.b64decode(picture))).getpixel((5, 5))
        assert (red > blue) == (label == "malignant")


def test_it_builds_when_the_images_have_moved(pictured, tmp_path):
    shutil.move(tmp_path / "images", tmp_path / "elsewhere")
    write_report(pictured, tmp_path)
    assert "have moved" in text(tmp_path) and "<img" not in text(tmp_path)


def test_only_our_own_stale_figures_are_removed(two, eight, tmp_path):
    write_report(two, tmp_path)
    assert {"ranking", "ranking-test", "leaky-accuracy", "best-roc", "map"} <= set(figures(tmp_path))
    shutil.copy(tmp_path / "figures/ranking-test.svg", tmp_path / "figures/kept.svg")
    write_report(eight, tmp_path)
    assert set(figures(tmp_path)) == {*figures(eight.folder), "kept"}
    assert {path.stem for path in tmp_path.glob("figures/*.pdf")} == set(figures(eight.folder))


def test_a_users_own_checklist_in_an_old_report_is_kept(two, tmp_path):
    (tmp_path / "checklist.md").write_text("mine")
    write_report(two, tmp_path)
    assert text(tmp_path, "checklist.edited.md") == "mine"


def test_a_pdf_figure_is_drawn_in_vectors_and_holds_its_font_even_where_there_are_none(two, tmp_path):
    (tmp_path / "fonts.conf").write_text("<fontconfig><dir>/nowhere</dir></fontconfig>")
    script = f"import twostage; twostage.redraw({str(two.folder)!r}, output='again')"
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"FONTCONFIG_FILE": "fonts.conf"})
    pdf = (tmp_path / "again/figures/ranking.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/FontFile" in pdf and b"/Subtype /Image" not in pdf


def test_the_recommended_technique_is_marked_and_featured(advised, tmp_path):
    write_report(advised, tmp_path)
    header, rest = text(tmp_path).split("<main>")
    assert "Use <code>none</code>." in header and "&lt;b&gt;few" in header and "Best:" not in header
    assert "Best:" in rest and "images that none got wrong" in rest and "More would help." in rest
    assert [row["technique"] for row in csv_rows(tmp_path) if row["recommended"]] == ["none"]
    for words in ("| none (recommended", "Each class under none", "none by sex"):
        assert words in text(tmp_path, "table.md")
    drawn, matrix = figures(tmp_path), advised["none"]["validation"]["confusion"]
    cells = [int(label.split()[0]) for label in drawn["best-confusion-validation"] if "%" in label]
    assert cells == [*matrix[0], *matrix[1]]
    assert "recommended" in drawn["ranking"] and "Learning curve of none" in drawn["learning-curve"]


def test_results_without_advice_open_with_the_verdict_and_feature_the_best(two, tmp_path):
    data = {key: value for key, value in two.data.items() if key not in ("advice", "recommended")}
    write_report(replace(two, data=data), tmp_path)
    header, rest = text(tmp_path).split("<main>")
    assert f"Best: {two.best}" in header and f"images that {two.best} got wrong" in rest


def test_the_header_and_the_methods_say_what_the_scores_leave_out(advised, two, tmp_path):
    write_report(advised, tmp_path)
    methods = text(tmp_path, "methods.md")
    for place in (text(tmp_path).split("<main>")[0], methods):
        for fact in ("UNK (5)", "rarity (2 groups)", "malignant 10 of 50 (unreadable: 3; blurred: 7)", "Each lesion"):
            assert fact in place
    assert "by a method of the run's own" in methods and not re.search("bootstrap|max-t", methods)
    assert "UNK (5)" in text(two.folder, "methods.md")


def test_subgroups_reach_the_terminal_and_the_tables(two):
    entry, terminal = two[two.data.get("recommended") or two.best], repr(two)
    for part, key, counts in (("validation", "subgroups", (80, 20)), ("test", "test_subgroups", (20, 6))):
        women, gap = entry[key]["sex"]["f"], entry["subgroup_gaps"][part]["sex"][0]
        assert tuple(women["counts"].values()) == counts
        assert f"| f | {counts[0]} | {counts[1]} | {sum(counts)} |" in text(two.folder, "table.md")
        assert f"{women['sensitivity']['malignant']:.2f} of {counts[1]}" in terminal
        assert "({:+.2f} to {:+.2f})".format(*gap["interval"]) in terminal
        for name in ("table.md", "table.tex", "report.html"):
            assert "{:+.3f} to {:+.3f}".format(*gap["interval"]) in text(two.folder, name)
    assert {"subgroups-1-sex", "subgroups-1-sex-test"} <= set(figures(two.folder))


def test_subgroups_that_were_stored_without_counts_or_gaps(eight, tmp_path):
    results = changed(eight)
    for entry in results.techniques:
        entry.pop("subgroup_gaps", None)
        for own in entry["subgroups"]["sex"].values():
            del own["counts"], own["groups"], own["sensitivity_intervals"]
    write_report(results, tmp_path)
    assert "by sex" in repr(results) and "by sex" in text(tmp_path, "table.md")
    assert "No gap" not in repr(results) + text(tmp_path)


def test_users_text_stays_text(awkward):
    folder = awkward.folder
    assert {"<script>", "=cmd()", "a|b", "50%_x"} <= set(figures(folder)["best-confusion-validation"])

    rows = csv_rows(folder)
    assert not any(cell.startswith("=") for row in rows for cell in (*row, *row.values()))
    assert "'=</td>_[x]" in [row["technique"] for row in rows]

    for table in text(folder, "table.md").split("\n\n")[1::2]:
        assert len({len(re.findall(r"(?<!\\)\|", line)) for line in table.splitlines()}) == 1
    assert "<" not in text(folder, "table.md") + text(folder, "methods.md") + text(folder, "checklist.md")

    body = text(folder, "table.tex").split("\n", 1)[1].replace("{%\n", "{")
    assert r"50\%\_x" in body and r"\textless{}script\textgreater{}" in body
    assert not re.search(r"(?<!\\)[%_$#^~<|]", body)


def test_escapes():
    assert latex("[a]\\b--*") == r"{[}a]\textbackslash{}b-{}-{*}"
    assert markdown("![a](b)|\n") == r"!\[a\](b)\|\\n"


def test_control_characters_and_undecodable_bytes_are_written_as_escapes(two, tmp_path):
    def renamed(value):
        if isinstance(value, dict):
            return {renamed(key): renamed(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(renamed, value))
        return "m\x00\x1b\udce9\n" if value == "malignant" else value

    write_report(replace(two, data=renamed(two.data)), tmp_path)
    assert r"m\x00\x1b\udce9\n" in figures(tmp_path)["best-counts"]
    for name in ("report.html", "table.csv", "table.md", "table.tex", "methods.md", "checklist.md"):
        assert text(tmp_path, name).replace("\n", "").isprintable()


def test_long_lists_are_cut(two, tmp_path):
    left_out = [{"name": f"lost{row}", "reason": "no label", "detail": ""} for row in range(50_000)]
    write_report(changed(two, left_out=left_out), tmp_path)
    page = text(tmp_path)
    assert "50,000: no label" in page and "results.json" in page and "lost100" not in page


def test_undefined_metrics_and_absent_classes(eight, tmp_path):
    results = changed(eight)
    for entry in results.techniques:
        metrics = entry["validation"]
        metrics["auc"] = metrics["intervals"]["auc"] = None
        metrics["per_class"]["DF"] |= {"recall": None, "sensitivity": None, "auc": None}
        metrics["confusion"][results.data["classes"].index("DF")] = [0] * 8
        entry["subgroups"]["sex"]["f"] |= {"balanced_accuracy": None, "intervals": {}}
        entry["history"]["val_loss"] = [None, 1.0]
    absent, parts = results.data["classes"].index("DF"), eight.predictions.items()
    rows = {name: {"validation": part["validation"][part["validation"].labels != absent]} for name, part in parts}
    write_report(replace(results, load_scored=lambda: Scored(rows, eight.images)), tmp_path)
    assert not any("DF" in label for label in figures(tmp_path)["best-roc"])
    assert "n/a" in text(tmp_path, "table.md") and ">None" not in text(tmp_path)


def test_fifty_classes_and_one_technique(sweep):
    results = sweep({f"class {label}": 6 + label // 5 for label in range(50)}, techniques="ros", split="70/30")
    assert "Only the 8 rarest classes" in text(results.folder)
    assert not any(name.startswith("difference") for name in figures(results.folder))
    assert (results.folder / "report.html").stat().st_size < 10e6 / 20


def test_finetuning(finetuned, tmp_path):
    write_report(finetuned, tmp_path)
    page, table = text(tmp_path), text(tmp_path, "table.md")
    assert "one-against-the-rest mean accuracy scores" in page and "Principal component" not in page
    assert "All of it was trained. Training ran on a GPU." in text(tmp_path, "methods.md")
    for title in ("Macro precision", "Macro recall", "MCC", "One-against-the-rest mean accuracy"):
        assert title in table
    for entry in finetuned.techniques:
        seen, held = (entry[part]["per_class"]["SCC"]["recall"] for part in ("training", "validation"))
        counts = f"{entry['counts_before']['SCC']} | {entry['counts_after']['SCC']}"
        start = f"| SCC | {counts} | 90°, 180° | 1 | {seen:.3f} | {held:.3f} "
        assert any(line.startswith(start) and f"| {seen - held:+.3f} |" in line for line in table.splitlines())
        kinds = ("loss", "accuracy", "confusion-validation")
        assert {f"{entry['name']}-{kind}" for kind in kinds} <= set(figures(tmp_path))


def test_the_report_imports_no_slow_library():
    slow = {"matplotlib", "pandas", "sklearn", "numba", "vl_convert", "keras", "tensorflow"}
    script = f"import sys, twostage.report; assert not {slow} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_file_that_is_not_the_scored_one_is_never_shown(pictured, tmp_path):
    for path in (tmp_path / "images").iterdir():
        Image.new("RGB", (24, 16), "green").save(path)
    write_report(pictured, tmp_path)
    assert "<img" not in text(tmp_path)


@pytest.mark.parametrize("kind", ["two", "eight", "awkward"])
@pytest.mark.parametrize("release", ["0.2", "0.1"])
def test_a_stored_report_is_drawn_again_to_the_byte(kind, release, request):
    results = request.getfixturevalue(kind)
    shutil.copytree(results, "stored")
    if release == "0.1":
        Path("stored/images.h5").unlink()
    again = twostage.redraw("stored", output="again").folder
    drawn = [path for path in results.folder.rglob("[!.]*.*") if path.suffix not in (".npz", ".h5", ".json")]
    assert len(drawn) > 10
    for path in drawn:
        assert (again / path.relative_to(results.folder)).read_bytes() == path.read_bytes(), path.name
    assert twostage.read_results(again).predictions.keys() == results.predictions.keys()
