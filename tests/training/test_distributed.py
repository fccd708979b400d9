import torch
from support.launch import torchrun
from training import two_ranks

from shallow_ext.training.group import ProcessGroup


def test_two_processes_agree_repeat_and_learn_what_one_does(tmp_path):
    torchrun(two_ranks.__file__, tmp_path)
    first, second = (torch.load(tmp_path / f"rank{rank}") for rank in (0, 1))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    (losses, gradients), unbroken, resumed = first
    torch.testing.assert_close(unbroken, resumed, atol=0, rtol=0)
    want_losses, want_gradients = two_ranks.like_one_process(0, 1)
    torch.testing.assert_close(losses, want_losses, atol=0, rtol=0.01)
    torch.testing.assert_close(gradients, want_gradients)


def test_ranks_talk_from_the_models_device(monkeypatch):
    group, devices = ProcessGroup(torch.device("cuda:1")), []
    group.size = 2
    monkeypatch.setattr(
        torch.distributed, "broadcast_object_list", lambda *_, device: devices.append(device)
    )
    group.from_rank(0, 0)
    assert devices == [torch.device("cuda:1")]
