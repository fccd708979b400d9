import torch
from support.launch import torchrun
from training import two_ranks

from shallow_ext.training.group import ProcessGroup


def test_two_processes_match_one(tmp_path):
    torchrun(two_ranks.__file__, tmp_path)
    want = two_ranks.jobs(tmp_path, 0, 1)
    for rank in (0, 1):
        got = torch.load(tmp_path / f"rank{rank}")
        torch.testing.assert_close(got, want)
        # Only these sum in another order.
        exact = want.keys() - {"DistributedDataParallel"}
        torch.testing.assert_close(*({k: d[k] for k in exact} for d in (got, want)), atol=0, rtol=0)


def test_ranks_talk_from_the_models_device(monkeypatch):
    group, devices = ProcessGroup(torch.device("cuda:1")), []
    group.size = 2
    monkeypatch.setattr(
        torch.distributed, "broadcast_object_list", lambda *_, device: devices.append(device)
    )
    group.from_first(0)
    assert devices == [torch.device("cuda:1")]
