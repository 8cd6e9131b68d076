"""Made-up tables of several sites."""

import numpy as np
import pandas as pd

LINEAR = ["linear"]  # Quick, where the learner is not the point.


def ward(n=150, seed=0, share=0.5):
    """One site's patients. Glucose and smoking tell the label, and age does not."""
    random = np.random.default_rng(seed)
    is_ill = random.random(n) < share
    inputs = {
        "glucose": random.normal(5.5 + 2 * is_ill, 1).round(2),
        "age": random.integers(20, 90, n),
        "weight": random.normal(75 + 8 * is_ill, 10).round(1),
        "smoker": np.where(random.random(n) < np.where(is_ill, 0.85, 0.15), "yes", "no"),
    }
    return pd.DataFrame(inputs), pd.Series(np.where(is_ill, "ill", "well"), name="label")


def armband(n=200, seed=0, classes=(0, 1, 2, 3)):
    """Each of four gestures raises one sensor, and each wearer has gains of their own."""
    random = np.random.default_rng(seed)
    labels, gains = random.choice(classes, n), np.exp(random.uniform(-0.6, 0.6, 4))
    levels = gains * (4 + 2 * np.eye(4)[labels] + 0.5 * random.normal(size=(n, 4)))
    return pd.DataFrame(levels.round(3)).add_prefix("sensor"), pd.Series(labels, name="label")


def station(n=200, seed=0):
    """A number whose noise grows with it."""
    random = np.random.default_rng(seed)
    x, wind = random.uniform(1, 10, n).round(3), random.choice(["east", "west"], n)
    value = 1000 + 20 * x + 30 * (wind == "east") + 2 * x * random.normal(size=n)
    return pd.DataFrame({"load": x, "wind": wind}), pd.Series(value.round(2), name="label")


FILLERS = ["the", "and", "it", "was", "food", "film", "phone", "day", "very", "with", "so", "new"]
SIGNS = {"good": ["great", "lovely", "😍"], "bad": ["awful", "broken", "<b>"]}


def reviews(n=60, seed=0):
    """Texts in which two words tell the label, beside a number that tells nothing."""
    random = np.random.default_rng(seed)
    labels = random.choice(list(SIGNS), n)
    texts = [" ".join([*random.choice(FILLERS, 6), *random.choice(SIGNS[x], 2)]) for x in labels]
    texts[:2] = ["", texts[1].replace(" ", "\r\n")]
    return pd.DataFrame({"review": texts, "stars": random.normal(size=n)}), pd.Series(labels)


def labelled(make, n_sites=4, **options):
    """Inputs, labels and sites."""
    inputs, labels = zip(*(make(seed=site, **options) for site in range(n_sites)), strict=True)
    sites = np.repeat([f"site{site}" for site in range(n_sites)], list(map(len, labels)))
    return pd.concat(inputs, ignore_index=True), pd.concat(labels, ignore_index=True), sites


def as_file(path, inputs, labels=None, sites=None):
    columns = {"label": labels, "domain": sites}
    inputs.assign(**{x: y for x, y in columns.items() if y is not None}).to_csv(path, index=False)
    return path
