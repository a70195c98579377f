import shutil

import pytest

import spikelake
from spikelake import Session
from tests.models.manifold.simulated import observatory_session
from tests.support import planted_session, planted_trains, visual_session
from tests.web.running import NASTY, serving


@pytest.fixture(scope="session")
def shown_lake(tmp_path_factory):
    """A little of everything, with `NASTY` wherever a user's text can be. Do not write to it."""
    lake = spikelake.open(tmp_path_factory.mktemp("web") / "lake")
    lake.add([planted_session(seed, modality="simulation") for seed in range(4)], dataset="sim")
    truth = f"replace(extra->>'truth', 'VIP', $q${NASTY}$q$)"
    lake.label(
        "kind",
        sql=f"""SELECT unit_id, {truth} AS label, $q${NASTY}$q$ AS evidence
                FROM units WHERE session_id <> 'sim/day3'""",
    )
    lake.fit("logreg")
    lake.fit("lolcat", epochs=1)
    lake.add(visual_session(), dataset="visual")
    trials = {"start_time": range(0, 40, 2), "stop_time": range(1, 41, 2), "stimulus_name": NASTY}
    odd = Session(
        NASTY,
        dict(zip([NASTY, "silent"], [*planted_trains(9, ["PV"]), []], strict=True)),
        units={"area": [NASTY] * 2, NASTY: [NASTY] * 2},
        trials={**trials, NASTY: [NASTY, "b"] * 10},
        subject_id=NASTY,
    )
    lake.add(odd, dataset="odd")
    lake.add(observatory_session(0, 24, repeats=(3, 1, 1)), dataset="gratings")
    lake.compute("spike_stats", "tuning")
    lake.compute("autocorrelogram", where="dataset = 'visual'")
    quick = {"rank": 2, "starts": 1, "shuffles": 19, "permutations": 20}
    lake.fit("manifold", where="dataset = 'gratings'", stimulus="drifting_gratings", **quick)
    return lake


@pytest.fixture(scope="session")
def site(shown_lake):
    with serving(shown_lake) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    # Playwright keeps an event loop running in this thread, so it must not outlive these tests.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)
