import pytest

from poollet.cli.idle_options import idle_in_run
from poollet.cli.settings import Settings


@pytest.mark.parametrize(
    ("config", "idle"),
    [
        ("{pool-name: a, state-dir: /s, kubeconfig: /k}", []),
        ("{standalone: true, kubeconfig: /k, backup-keep: 3}", ["--kubeconfig"]),
        ("{backup-keep: 3, standalone-address: ':1'}", ["--backup-keep", "--standalone-address"]),
        ("{bridge-nat: true, network-interface-plugin-name: providernet}", ["--bridge-nat"]),
        ("{bridge-nat: true, network-interface-plugin-name: bridge}", []),
        ("{machine-runtime-endpoint: /s, state-dir: /s, cpu-overcommit: 2}", ["--cpu-overcommit"]),
        ("{metrics-cert-path: /c}", ["--metrics-cert-path"]),
        ("{leader-election-namespace: a}", ["--leader-election-namespace"]),
    ],
)
def test_an_option_that_has_no_effect_is_named(tmp_path, config, idle):
    (tmp_path / "config").write_text(config)
    warnings = idle_in_run(Settings({}, str(tmp_path / "config")))
    assert [each.split()[0] for each in warnings] == idle
