"""The five losses as they are usually written: domain by domain, and pair by pair."""

from itertools import combinations

import torch
from torch.nn.functional import cross_entropy


def _logits(model, x):
    return model.predict(torch.cat(list(x))).split(x.shape[1])


def erm(model, x, y, step):
    return cross_entropy(torch.cat(_logits(model, x)), y.flatten())


def irm(model, x, y, step):
    total = 0
    for logits, labels in zip(_logits(model, x), y, strict=True):
        scale = torch.ones((), requires_grad=True)
        halves = [cross_entropy(logits[i::2] * scale, labels[i::2]) for i in (0, 1)]
        even, odd = (torch.autograd.grad(half, scale, create_graph=True)[0] for half in halves)
        total += cross_entropy(logits, labels) + model.switch.weight(step) * even * odd
    return total / len(x)


def groupdro(model, x, y, step):
    risks = torch.stack([cross_entropy(model.predict(a), b) for a, b in zip(x, y, strict=True)])
    model.log_q = (model.log_q + model.hp.groupdro_eta * risks.detach()).log_softmax(0)
    return model.log_q.exp() @ risks


def mixup(model, x, y, step):
    order, total = torch.randperm(len(x)), 0
    for i, j, share in zip(order, order.roll(-1), model.shares(len(x)), strict=True):
        logits = model.predict(share * x[i] + (1 - share) * x[j])
        total += share * cross_entropy(logits, y[i]) + (1 - share) * cross_entropy(logits, y[j])
    return total / len(x)


def coral(model, x, y, step):
    features = [model.features(each) for each in x]
    risks = [cross_entropy(model.classify(a), b) for a, b in zip(features, y, strict=True)]
    moments = []
    for each in features:
        centred = each - each.mean(0)
        moments.append((each.mean(0), centred.T @ centred / (len(each) - 1)))
    distances = [
        (a[0] - b[0]).square().mean() + (a[1] - b[1]).square().mean()
        for a, b in combinations(moments, 2)
    ]
    return sum(risks) / len(risks) + model.hp.mmd_gamma * sum(distances) / len(distances)


LOSSES = {"ERM": erm, "IRM": irm, "GroupDRO": groupdro, "Mixup": mixup, "CORAL": coral}
