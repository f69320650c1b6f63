from dataclasses import replace

import numpy as np

import twostage
from twostage.auditing.summary import summed_up
from twostage.cli.text import audit_lines
from twostage.formats.cache import write_cache


def test_the_audit_finds_what_was_planted(blobs, cache_of):
    features, labels = blobs((100, 60, 3), spread=6)
    a, b = np.flatnonzero(labels == 0), np.flatnonzero(labels == 1)
    features[a[1]], features[b[0]] = features[a[0]], features[a[2]]
    labels[a[5]] = 1
    found = twostage.audit(cache_of(features, labels), test=cache_of(features[a[7:9]], labels[a[7:9]], "test"))

    def images(sets):
        return {frozenset(copy["image"] for copy in one) for one in sets}

    contradiction = frozenset({f"made{b[0]}", f"made{a[2]}"})
    assert images(found["copies"]) == {frozenset({f"made{a[0]}", f"made{a[1]}"}), contradiction}
    assert images(found["contradictions"]) == {contradiction}
    assert (found["thin_classes"], found["overlap"]["counts"]) == ({"c": 3}, {"picture": 2})
    assert (found["doubted"][0]["image"], found["doubted"][0]["suggested"]) == (f"made{a[5]}", "a")


def test_lookalikes_are_told_from_copies_and_all_is_summed_up(blobs, cache_of):
    features, _ = blobs((20, 20))
    features[[1, 3, 5, 6]] = features[[0, 2, 4, 4]]
    cache = cache_of(features, ["mel", "sk", "sk", "mel", "nv", "nv", "nv", *["mel", "sk", "nv"] * 11])
    lookalikes = cache.links.pictures.copy()
    lookalikes[[7, 9]] = lookalikes[[4, 8]]
    write_cache(replace(cache, links=cache.links._replace(lookalikes=lookalikes, groups=lookalikes)))
    found = twostage.audit(cache)
    sets = [[member["image"] for member in one] for one in found["lookalikes"]]
    assert sets == [["made4", "made5", "made6", "made7"], ["made8", "made9"]]
    assert found["summary"][:3] == [
        "2 pictures are both mel and sk.",
        "3 pictures occur more than once, as 7 images.",
        "6 images form 2 sets of look-alikes. The labels differ within 2 sets.",
    ]
    terminal = audit_lines(summed_up(found | {"shortcuts": [{"statement": "The classes differ by source."}]}))
    assert terminal[2:4] == ["2 pictures are both mel and sk.", "The classes differ by source."]
    assert "  made8 (sk) ~ made9 (nv)" in terminal
