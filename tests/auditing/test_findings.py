import numpy as np

import twostage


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
