import io
import os
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from rich.console import Console

from sagaflow.demo.__main__ import print_verdict
from sagaflow.demo.clients import Carrier, Gateway
from sagaflow.demo.providers import Ledger, Providers, serve
from sagaflow.demo.scenes import SCENES

CHECKOUT = Path(__file__).parent.parent


def run(*argv, **options):
    return subprocess.run(argv, capture_output=True, text=True, timeout=170, **options)


def succeed(*argv, **options):
    result = run(*argv, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def ledger_rows(output):
    ledger = output.partition("The providers' ledger")[2]
    return [" ".join(line.split()) for line in ledger.splitlines() if line.startswith(" order-")]


def test_the_demo_passes_whatever_the_users_environment_points_at(tmp_path):
    nowhere = tmp_path / "nothing-listens-here"
    env = os.environ | {
        "CELERY_BROKER_URL": f"redis+socket://{nowhere}",
        "SAGAFLOW_DATABASE_URL": f"postgresql:///shop?host={nowhere}",
        "PGSSLMODE": "nonsense",
        "http_proxy": "nonsense://",
        "COLUMNS": "80",
    }
    result = succeed(sys.executable, "-m", "sagaflow.demo", env=env)

    assert ledger_rows(result.stdout) == [
        "order-1 completed 1 1 1 - - ok",
        "order-2 compensated 1 1 0 of 1 1 1 ok",
        "order-3 compensated 1 1 0 of 1 1 of 2 1 ok",
        "order-4 completed 1 1 1 - - ok",
        "order-5 completed 1 1 of 2 1 - - ok",
        "order-6 parked 1 1 0 of 1 0 of 3 - ok",
    ]
    assert "dead letter" in result.stdout.lower()
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert result.stderr == ""


def test_the_demo_fails_if_the_gateway_pays_a_refund_twice():
    script = """if True:
        import sys
        from sagaflow.demo import __main__ as demo
        from sagaflow.demo.providers import Providers

        act = Providers._act
        def forget_keys(self, *args):
            self._answers.clear()
            return act(self, *args)

        Providers._act = forget_keys
        demo.SCENES = [scene for scene in demo.SCENES if scene.order == "order-3"]
        sys.exit(demo.main())
    """
    result = run(sys.executable, "-c", script)

    assert result.returncode == 1
    assert ledger_rows(result.stdout) == ["order-3 compensated 1 1 0 of 1 2 1 WRONG"]


@pytest.mark.parametrize(
    ("effects", "states", "complaint"),
    [
        ({"order-4": ["reserve", "charge", "label", "label"]}, {}, "charge, label, label"),
        ({"order-2": ["reserve", "charge", "release"]}, {}, "did reserve, charge, release"),
        ({"order-2": ["reserve", "charge", "release", "refund"]}, {}, "release, refund"),
        ({"order-9": ["charge"]}, {}, "order-9: expected nothing"),
        ({}, {"order-6": "compensated"}, "the run is compensated, not parked"),
    ],
    ids=["repeated", "missing", "out of turn", "unasked for", "wrong state"],
)
def test_the_verdict_names_what_is_wrong(effects, states, complaint):
    ledger = Ledger({scene.order: scene.effects for scene in SCENES} | effects)
    states = {scene.order: scene.state for scene in SCENES} | states
    output = io.StringIO()

    assert not print_verdict(Console(file=output, width=200), SCENES, states, ledger)
    assert complaint in output.getvalue()


def test_the_providers_do_repeat_an_effect_when_called_carelessly():
    providers = Providers(kill=pytest.fail)
    with serve(providers) as url:
        charges = [Gateway(url).charge("order", 5, idempotency_key=key) for key in "aab"]
        assert Carrier(url).find_label(reference="a") is None
        labels = [Carrier(url).create_label("order", "Leeds", reference="a") for _ in range(2)]

    assert charges == ["charge-1", "charge-1", "charge-2"]
    assert labels == ["label-1", "label-2"]
    assert providers.ledger.effects == {"order": ["charge", "charge", "label", "label"]}


def test_a_wheel_installed_outside_the_checkout_runs_the_demo(tmp_path):
    home = tmp_path / "venv"
    venv.create(home, with_pip=True, symlinks=True)
    pip = [home / "bin/python", "-m", "pip"]
    succeed(*pip, "wheel", "--no-deps", CHECKOUT, cwd=tmp_path)
    succeed(*pip, "install", "--no-deps", *tmp_path.glob("sagaflow-*.whl"))
    # Borrow the locked dependencies. Their .pth files are not read, so the checkout stays out.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))

    where = "import sagaflow; print(sagaflow.__file__)"
    assert succeed(home / "bin/python", "-c", where, cwd=tmp_path).stdout.startswith(str(packages))
    result = succeed(home / "bin/sagaflow", "demo", cwd=tmp_path)
    assert "The ledger is right" in result.stdout
