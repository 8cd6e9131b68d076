"""A card's verdict and its figures are true."""

import numpy as np
import pandas as pd
import pytest

from benchmark.config import TrainingProtocol
from benchmark.inputs.tables.texts import ENGLISH, MULTILINGUAL
from shiftbed import ShiftClassifier
from sweeps.deploy.job import with_encoder_for_site
from tests.benchmark.data.test_tabular import opened
from tests.multi_site import LINEAR, as_file, labelled, ward

# Each style has openings, and then endings for the labels "good" and "bad".
STYLES = {
    "restaurants": (
        ["The soup that we ordered", "I thought that the service", "Our table by the window"],
        ["was really wonderful", "was lovely as always"],
        ["was really terrible", "was awful as always"],
    ),
    "software": (
        ["Upgrading the database server", "Installing this printer driver", "Their latest release"],
        ["turned out wonderful", "went lovely and smoothly"],
        ["turned out terrible", "caused an awful crash"],
    ),
    "Finnish": (
        ["Tilaamamme keitto", "Mielestäni ravintolan palvelu", "Pöytämme ikkunan vieressä"],
        ["oli todella ihana", "oli yhtä mukava kuin aina"],
        ["oli todella kamala", "oli yhtä surkea kuin aina"],
    ),
}


def opinions(n=60, seed=0, style="restaurants"):
    random, (openings, *endings) = np.random.default_rng(seed), STYLES[style]
    labels = random.integers(2, size=n)
    texts = [
        f"{random.choice(openings)} {random.choice(endings[label])} ({random.integers(10**6)})."
        for label in labels
    ]
    return pd.DataFrame({"text": texts}), pd.Series(np.array(["good", "bad"])[labels])


def test_another_language_is_refused_with_no_estimate_and_another_topic_is_not():
    model = ShiftClassifier(backbone="tfidf").fit(*labelled(opinions))
    finnish = opinions(style="Finnish")[0]
    card = model.check(finnish)
    assert (card.verdict, card["estimate"]) == ("don't use", None)
    assert "another language (fi) than the labelled texts (en)" in card.reasons[0]
    with pytest.warns(UserWarning, match="another language"):
        model.predict(finnish)
    card = model.check(opinions(style="software")[0])
    assert (card.verdict, card["differences"]) == ("fit for use", [])


@pytest.mark.parametrize(("style", "encoder"), [("software", ENGLISH), ("Finnish", MULTILINGUAL)])
def test_the_new_site_has_a_say_in_the_default_encoder(tmp_path, style, encoder):
    dataset = opened(as_file(tmp_path / "x.csv", *labelled(opinions)))
    new = opinions(style=style)[0]
    for named, expected in (("mlp", encoder), ("tfidf", "tfidf")):
        protocol = TrainingProtocol(named, tabular=True)
        assert (
            with_encoder_for_site(
                protocol, dataset, lambda reader: reader.read_objects(new)
            ).backbone
            == expected
        )


@pytest.mark.slow
def test_english_labels_serve_a_finnish_site_through_the_multilingual_encoder():
    new, truth = opinions(style="Finnish")
    model = ShiftClassifier(LINEAR).fit(*labelled(opinions), new_site=new)
    assert model.score(new, truth) > 0.85
    assert model.card_.verdict == "use with care"
    assert "no labelled site shows how well" in model.card_.reasons[0]


@pytest.mark.parametrize("months", [[1], [1, 2]])
def test_a_new_month_in_a_minor_column_is_no_reason_to_refuse(months):
    x, y, sites = labelled(ward, n=300)
    random = np.random.default_rng(0)
    x["month"] = (random.integers(7, 13, len(x)) + (y == "ill")).clip(7, 12)
    model = ShiftClassifier(LINEAR).fit(x, y, sites)
    new, truth = ward(400, seed=9)
    card = model.check(new := new.assign(month=np.resize(months, 400)))
    (finding,) = card["differences"]
    assert 0.03 < finding["leaning"] < 0.07
    assert card.verdict == "use with care"
    assert card.low < model.score(new, truth)
    assert len(months) > 1 or "unit" not in finding["cause"]


def test_a_minor_column_in_another_unit_is_refused_where_it_overturns_the_answers():
    model = ShiftClassifier(LINEAR).fit(*labelled(ward, n=300))
    new, truth = ward(400, seed=9)
    card = model.check(grams := new.assign(weight=1000 * new["weight"]))
    assert card["differences"][0]["leaning"] < 0.2
    assert card.verdict == "don't use"
    with pytest.warns(UserWarning, match="'weight' has values of about"):
        assert model.score(grams, truth) < 0.7


def test_the_baseline_is_the_score_of_the_answer_that_the_card_names():
    shares = [0.46, 0.36, 0.75]
    x, y, sites = labelled(lambda seed: ward(300, seed, shares[seed]), 3)
    card = ShiftClassifier(LINEAR).fit(x, y, sites).card_
    commonest = y.mode()[0]
    assert card.baseline_name == f"always predicting '{commonest}'"
    assert card.baseline == pytest.approx((y == commonest).groupby(sites).mean().mean())


def test_a_missed_class_is_a_reason_also_where_the_model_does_not_beat_guessing():
    x, y, sites = labelled(ward, n=400, share=0.1)
    card = ShiftClassifier(LINEAR).fit(x[["weight", "age"]], y, sites).card_
    assert (card.verdict, "not clearly better than" in card.reasons[0]) == ("don't use", True)
    assert "missed most of 'ill' (recall" in card.reasons[1]
