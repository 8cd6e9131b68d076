import copy

import pytest
import torch

from algorithms.stepping import take_step


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"weight_decay": 0.1, "betas": (0.5, 0.9), "eps": 1e-3},
        {"amsgrad": True},
        {"maximize": True},
    ],
)
def test_the_short_way_gives_adams_own_bits(settings):
    torch.manual_seed(0)
    ours = torch.nn.Linear(5, 3)
    models = [ours, copy.deepcopy(ours)]
    mine, theirs = (torch.optim.Adam(each.parameters(), fused=True, **settings) for each in models)
    for step, x in enumerate(torch.randn(6, 4, 5)):
        for model in models:
            model.zero_grad()
            model(x).square().sum().backward()
            if step == 3:
                model.bias.grad = None
        take_step(mine)
        theirs.step()
    torch.testing.assert_close(
        mine.state_dict()["state"], theirs.state_dict()["state"], atol=0, rtol=0
    )
    torch.testing.assert_close(*(model.state_dict() for model in models), atol=0, rtol=0)


def test_an_optimisers_hooks_still_run():
    weight, calls = torch.ones(2, requires_grad=True), []
    optimizer = torch.optim.Adam([weight], fused=True)
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    weight.sum().backward()
    for _ in range(3):
        take_step(optimizer)
    assert len(calls) == 3
