import pytest

from edgesdk.codegen import versions


@pytest.mark.parametrize(
    ("edited", "matters"),
    [
        ("kernels.pool", True),
        ("kernels.integers", True),
        ("graph.ops.windows", True),
        ("division", True),
        ("kernels.top_k", False),
    ],
)
def test_a_kernel_s_key_follows_the_code_that_defines_it(monkeypatch, edited, matters):
    version, source = versions.code_version.__wrapped__, versions._source
    before = version("edgesdk.kernels.pool")
    monkeypatch.setattr(versions, "_source", lambda module: source(module) + "#" * (module == f"edgesdk.{edited}"))
    assert (version("edgesdk.kernels.pool") != before) == matters
