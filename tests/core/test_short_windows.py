import torch

from noifi.compute.optimise import StridedConv2d


def test_weight_gradient_for_width_one_input_is_independent_of_bf16():
    layer = StridedConv2d(128, 256, 3, 2, 1).to(memory_format=torch.channels_last)
    feature_maps = torch.randn(16, 128, 4, 1)

    def compute_weight_gradient(use_bf16):
        with torch.autocast("cpu", torch.bfloat16, enabled=use_bf16):
            return torch.autograd.grad(layer(feature_maps).square().sum(), layer.weight)[0]

    torch.testing.assert_close(compute_weight_gradient(True), compute_weight_gradient(False), rtol=0, atol=0)
