import pytest
import torch


@pytest.mark.parametrize(
    "sizes", [(0, 3), (1, 1), (3, 70), (129, 33), (300, 193), (5, 420), (131, 385)]
)
def test_the_upper_triangle_is_added_to(target, sizes):
    if target != "cpu":
        pytest.skip("a GPU takes torch's product")
    features = torch.randn(sizes[::-1], dtype=torch.float64).t()
    gram = torch.randn(sizes[1], sizes[1], dtype=torch.float64)
    want = gram + features.t() @ features
    torch.ops.shallow_ext.add_gram(gram, features)
    torch.testing.assert_close(gram.triu(), want.triu(), rtol=1e-13, atol=1e-12)
