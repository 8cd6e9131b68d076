"""Each algorithm's defining quantity against an independent, naive calculation."""

import copy
from itertools import combinations, permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import gaussian_kde
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim import Adam
from torch.testing import assert_close

from algorithms.eqrm import kde_quantile
from algorithms.selfreg import permutation_within_classes
from tests.algorithms.toys import build

RATES = {"lr": 0.05, "weight_decay": 0.01}


def batches(count, domains=3, size=8):
    generator = torch.Generator().manual_seed(1)
    x = torch.randn(count, domains, size, 6, generator=generator, dtype=torch.float64)
    return list(zip(x, torch.randint(3, x.shape[:3], generator=generator), strict=True))


def risk_of(model, x, y):
    return cross_entropy(model.head(model.featurizer(x)), y)


def slopes_of(loss, model):
    return torch.autograd.grad(loss, list(model.parameters()))


def take_step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def assert_same_training(algorithm, naive_update, naive, steps=4, domains=3):
    for step, (x, y) in enumerate(batches(steps, domains)):
        torch.manual_seed(step)
        algorithm.update(x, y, step)
        torch.manual_seed(step)
        naive_update(x, y, step)
    assert_close(algorithm.state_dict(), naive.state_dict(), atol=1e-9, rtol=0)


def test_mmd_penalty_sums_seven_kernels_over_all_pairs_of_samples():
    ((x, y),) = batches(1)
    algorithm = build("MMD")

    def kernel(a, b):
        return sum((-(10.0**c) * torch.cdist(a, b) ** 2).exp() for c in range(-3, 4)).mean()

    pairs = combinations(map(algorithm.features, x), 2)
    expected = sum(kernel(a, a) + kernel(b, b) - 2 * kernel(a, b) for a, b in pairs) / 3
    assert_close(algorithm.loss(x, y, 0)[1]["penalty"], expected)


def test_mmd_keeps_its_precision_on_large_float32_features():
    features = 100 + torch.randn(3, 8, 2048, generator=torch.Generator().manual_seed(0))
    penalty = build("MMD").penalty
    assert penalty(features).item() == pytest.approx(penalty(features.double()).item(), rel=1e-4)


@pytest.mark.parametrize(("step", "vrex_weight", "ib_weight"), [(2, 1, 0), (3, 7, 7)])
def test_the_simple_penalties_and_their_weights(step, vrex_weight, ib_weight):
    ((x, y),) = batches(1)
    with torch.no_grad():
        erm = build("ERM")
        features, logits = erm.featurizer(x).numpy(), erm.predict(x).numpy()
        risks = [risk_of(erm, *domain).item() for domain in zip(x, y, strict=True)]
    for algorithm, penalty in [
        (build("VREx", vrex_lambda=7, vrex_penalty_anneal_iters=3), vrex_weight * np.var(risks)),
        (build("SD", sd_reg=7), 7 * np.mean(logits**2)),
        (
            build("IB_ERM", ib_lambda=7, ib_penalty_anneal_iters=3),
            ib_weight * features.var(1, ddof=1).mean(),
        ),
    ]:
        assert algorithm.loss(x, y, step)[0].item() == pytest.approx(np.mean(risks) + penalty)


@pytest.mark.parametrize("domains", [2, 3])
def test_mldg_equals_stepping_a_copy_with_a_fresh_adam(domains):
    naive = build("ERM")
    outer = Adam(naive.parameters(), **RATES)

    def update(x, y, step):
        order, terms = torch.randperm(domains), []
        for i, j in zip(order, order.roll(-1), strict=True):
            inner = copy.deepcopy(naive)
            take_step(Adam(inner.parameters(), **RATES), risk_of(inner, x[i], y[i]))
            terms.append(slopes_of(risk_of(naive, x[i], y[i]), naive))
            terms.append(slopes_of(0.7 * risk_of(inner, x[j], y[j]), inner))
        for parameter, *slopes in zip(naive.parameters(), *terms, strict=True):
            parameter.grad = sum(slopes) / domains
        outer.step()

    assert_same_training(build("MLDG", mldg_beta=0.7, **RATES), update, naive, domains=domains)


@pytest.mark.parametrize("grad_penalty", [0, 3])
@pytest.mark.parametrize("name", ["DANN", "CDANN"])
def test_the_discriminator_and_the_model_take_turns(name, grad_penalty):
    hparams = {"lambda": 0.6, "d_steps_per_g_step": 2, "lr_d": 0.003, "weight_decay_d": 0.1}
    algorithm, naive = build(name, **RATES, **hparams, grad_penalty=grad_penalty), build(name)
    model = [*naive.featurizer.parameters(), *naive.head.parameters()]
    rest = [*naive.discriminator.parameters()]
    rest += [naive.class_embeddings.weight] if name == "CDANN" else []
    for_model = Adam(model, betas=(0.5, 0.9), **RATES)
    for_rest = Adam(rest, betas=(0.5, 0.9), lr=0.003, weight_decay=0.1)

    def update(x, y, step):
        x, y, domains = x.flatten(0, 1), y.flatten(), torch.arange(3).repeat_interleave(8)
        shown = naive.featurizer(x) + (naive.class_embeddings.weight[y] if name == "CDANN" else 0)
        losses = cross_entropy(naive.discriminator(shown), domains, reduction="none")
        by_class = torch.stack([losses[y == label].mean() for label in y.unique()])
        loss = (by_class if name == "CDANN" else losses).mean()
        if step in (2, 5):
            take_step(for_model, risk_of(naive, x, y) - 0.6 * loss)
        else:
            norms = [torch.autograd.grad(e, shown, create_graph=True)[0].norm() for e in losses]
            take_step(for_rest, loss + grad_penalty * torch.stack(norms).square().mean())

    assert_same_training(algorithm, update, naive, steps=6)


def test_cdann_weighs_only_the_classes_in_the_batch():
    losses, y = torch.tensor([[1.0, 2.0], [3.0, 10.0]]), torch.tensor([[0, 0], [0, 2]])
    assert build("CDANN").reduce_losses(losses, y) == (2 + 10) / 2


def test_mtl_trains_on_a_moving_mean_and_predicts_from_the_batchs():
    algorithm, means = build("MTL", mtl_ema=0.6), 0

    def logits(features, mean):
        return torch.stack([algorithm.head(torch.cat([row, mean])) for row in features])

    for step, (x, y) in enumerate(batches(3)):
        features = algorithm.featurizer(x)
        means = 0.6 * features.mean(1) + 0.4 * means
        expected = sum(cross_entropy(logits(features[e], means[e]), y[e]) for e in range(3)) / 3
        loss = algorithm.loss(x, y, step)[0]
        assert_close(loss, expected)
        assert_close(slopes_of(loss, algorithm), slopes_of(expected, algorithm))
        means = means.detach()
        assert_close(algorithm.predict(x[0]), logits(features[0], features[0].mean(0)))


def test_arm_joins_each_sample_by_the_context_of_its_group_of_eight():
    ((x, y),) = batches(1, size=19)
    algorithm = build("ARM")
    torch.nn.init.normal_(algorithm.featurizer[0].weight)

    def logits(rows):
        groups = [rows[:8]] * 8 + [rows[8:16]] * 8 + [rows[16:]] * 3
        contexts = torch.stack([algorithm.context(group).mean(0) for group in groups])
        return algorithm.head(algorithm.featurizer(torch.cat([rows, contexts], 1)))

    assert_close(algorithm.predict(x[0]), logits(x[0]))
    expected = sum(cross_entropy(logits(x[e]), y[e]) for e in range(3)) / 3
    assert_close(algorithm.loss(x, y, 0)[0], expected)


def test_sagnet_steps_on_content_then_style_then_against_style():
    naive = build("SagNet")
    parts = (naive.featurizer, naive.head, naive.style_head)
    for_featurizer, for_head, for_style = (Adam(part.parameters(), **RATES) for part in parts)

    def taken_apart(x):
        z = naive.featurizer(x)
        mean, variance = z.mean(1, keepdim=True), z.var(1, keepdim=True)
        return (z - mean) / (variance + 1e-5).sqrt(), mean, variance

    def update(x, y, step):
        x, y = x.flatten(0, 1), y.flatten()
        other, share = torch.randperm(24), torch.rand(24, 1, dtype=torch.float64)
        content, *style = taken_apart(x)
        mean, variance = (share * each + (1 - share) * each[other] for each in style)
        for_head.zero_grad()
        logits = naive.head(content * (variance + 1e-5).sqrt() + mean)
        take_step(for_featurizer, cross_entropy(logits, y))
        for_head.step()
        other = torch.randperm(24)

        def style_logits():
            content, mean, variance = taken_apart(x)
            return naive.style_head(content[other].detach() * (variance + 1e-5).sqrt() + mean)

        take_step(for_style, cross_entropy(style_logits(), y))
        uniform = torch.full((24, 3), 1 / 3, dtype=torch.float64)
        take_step(for_featurizer, 2 * cross_entropy(style_logits(), uniform))

    assert_same_training(build("SagNet", sag_w_adv=2, **RATES), update, naive)


def test_rsc_mutes_the_steepest_features_of_the_samples_that_lose_most():
    ((x, y),) = batches(1)
    algorithm = build("RSC", width=10, rsc_f_drop_factor=0.3, rsc_b_drop_factor=0.25)
    whole, muted, falls = list(algorithm.featurizer(x.flatten(0, 1))), [], []
    for row, label in zip(whole, y.flatten(), strict=True):
        (slope,) = torch.autograd.grad(algorithm.head(row)[label], row)
        muted.append(row * (slope < slope.sort().values[-3]))
        before, after = (algorithm.head(each).softmax(0)[label].item() for each in (row, muted[-1]))
        falls.append(before - after)
    rows = [muted[i] if falls[i] >= sorted(falls)[-6] else whole[i] for i in range(24)]
    expected = cross_entropy(algorithm.head(torch.stack(rows)), y.flatten())
    assert_close(algorithm.loss(x, y, 0)[0], expected)


@pytest.mark.parametrize(("domains", "tau"), [(2, 1.0), (3, 1.0), (5, 0.6), (5, 0.61)])
def test_andmask_keeps_the_entries_whose_signs_agree(domains, tau):
    naive = build("ERM")
    optimizer = Adam(naive.parameters(), **RATES)

    def update(x, y, step):
        by_domain = [slopes_of(risk_of(naive, *domain), naive) for domain in zip(x, y, strict=True)]
        for parameter, *slopes in zip(naive.parameters(), *by_domain, strict=True):
            kept = (torch.stack(slopes).sign().sum(0).abs() / domains >= tau).double()
            parameter.grad = (kept * sum(slopes) / domains / kept.mean()).nan_to_num()
        optimizer.step()

    assert_same_training(build("ANDMask", tau=tau, **RATES), update, naive, domains=domains)


def test_fish_moves_part_of_the_way_to_a_copy_that_visits_each_domain():
    naive, inner = build("ERM"), build("ERM")
    optimizer = Adam(inner.parameters(), **RATES)

    def update(x, y, step):
        inner.load_state_dict(naive.state_dict())
        for domain in zip(x, y, strict=True):
            take_step(optimizer, risk_of(inner, *domain))
        for own, reached in zip(naive.parameters(), inner.parameters(), strict=True):
            own.data += 0.3 * (reached.data - own.data)

    assert_same_training(build("Fish", meta_lr=0.3, **RATES), update, naive)


def test_fishr_matches_the_variances_of_per_sample_autograd():
    algorithm, average = build("Fishr", ema=0.8, penalty_anneal_iters=1, **{"lambda": 50}), 0

    def head_gradient(sample, label):
        loss, head = risk_of(algorithm, sample, label), list(algorithm.head.parameters())
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, head, create_graph=True)])

    for step, (x, y) in enumerate(batches(3)):
        x_flat, y_flat = x.flatten(0, 1), y.flatten()
        per_sample = torch.stack(list(map(head_gradient, x_flat, y_flat))).view(3, 8, -1)
        average = 0.8 * average + 0.2 * per_sample.var(1, correction=0)
        penalty = (average / 0.2).var(0, correction=0).mean()
        expected = risk_of(algorithm, x_flat, y_flat) + (50 if step else 0) * penalty
        total, terms = algorithm.loss(x, y, step)
        assert_close(terms["penalty"], penalty)
        assert_close(slopes_of(total, algorithm), slopes_of(expected, algorithm))
        average = average.detach()


def scipys_quantile(values, level):
    density = gaussian_kde(values, bw_method=1.06 * len(values) ** -0.2)
    return brentq(lambda q: density.integrate_box_1d(-np.inf, q) - level, -99, 99, xtol=1e-14)


@given(st.lists(st.integers(0, 300), min_size=2, max_size=9, unique=True), st.floats(0.01, 0.999))
def test_eqrms_quantile_and_its_gradient_are_those_of_scipys_density(hundredths, level):
    values = np.array(hundredths) / 100
    risks = torch.tensor(values, requires_grad=True)
    quantile = kde_quantile(risks, level)
    quantile.backward()
    assert quantile.item() == pytest.approx(scipys_quantile(values, level), abs=1e-7)
    differences = [
        (scipys_quantile(values + nudge, level) - scipys_quantile(values - nudge, level)) / 2e-6
        for nudge in 1e-6 * np.eye(len(values))
    ]
    assert risks.grad.tolist() == pytest.approx(differences, abs=1e-5)


@pytest.mark.parametrize("value", [0.0, 0.7])
def test_eqrms_quantile_of_equal_risks_is_that_risk(value):
    risks = torch.full((3,), value, requires_grad=True)
    quantile = kde_quantile(risks, 0.9)
    quantile.backward()
    assert quantile.item() == pytest.approx(value)
    assert risks.grad.sum().item() == pytest.approx(1)


def test_eqrm_burns_in_as_erm_then_descends_the_quantile_at_its_own_rate():
    naive = build("ERM")
    early, late = (Adam(naive.parameters(), lr, weight_decay=0.01) for lr in (0.05, 0.002))

    def update(x, y, step):
        risks = torch.stack([risk_of(naive, *domain) for domain in zip(x, y, strict=True)])
        take_step(*((early, risks.mean()) if step < 2 else (late, kde_quantile(risks, 0.9))))

    hparams = {"eqrm_burnin_iters": 2, "eqrm_lr": 0.002, "eqrm_quantile": 0.9}
    assert_same_training(build("EQRM", **hparams, **RATES), update, naive)


def test_sam_steps_on_the_gradient_of_a_copy_that_has_gone_uphill():
    naive = build("ERM")
    optimizer = Adam(naive.parameters(), **RATES)

    def update(x, y, step):
        x, y, uphill = x.flatten(0, 1), y.flatten(), copy.deepcopy(naive)
        slope = parameters_to_vector(slopes_of(risk_of(naive, x, y), naive))
        moved = parameters_to_vector(naive.parameters()) + 0.3 * slope / slope.norm()
        vector_to_parameters(moved, uphill.parameters())
        slopes = slopes_of(risk_of(uphill, x, y), uphill)
        for parameter, slope in zip(naive.parameters(), slopes, strict=True):
            parameter.grad = slope
        optimizer.step()

    assert_same_training(build("SAM", sam_rho=0.3, **RATES), update, naive)


def test_adrmx_remixes_two_samples_of_each_class_that_has_two():
    algorithm, y = build("ADRMX", width=16), torch.tensor([[1, 0], [2, 1], [0, 0]])
    invariant, of_domain = torch.randn(2, 3, 2, 16, dtype=torch.float64)

    def losses(label):
        rows = (y.flatten() == label).nonzero()[:, 0].tolist()
        for i, j in permutations(rows, 2):
            remixed = invariant.flatten(0, 1)[i] + of_domain.flatten(0, 1)[j]
            yield cross_entropy(algorithm.head(algorithm.neck(remixed)), torch.tensor(label)).item()

    possible = {round((first + second) / 3, 9) for first in losses(0) for second in losses(1)}
    found = {round(algorithm.remix_loss(invariant, of_domain, y).item(), 9) for _ in range(150)}
    assert found == possible
    assert len(found) == 12


def test_selfreg_partners_each_sample_with_any_of_its_class():
    torch.manual_seed(0)
    y = torch.tensor([2, 0, 2, 1, 0, 2])
    found = {tuple(permutation_within_classes(y).tolist()) for _ in range(150)}
    assert found == {order for order in permutations(range(6)) if y[list(order)].equal(y)}
