"""What a run asks of its hooks, and when."""

import pytest
from runs import PLAIN, VECTORS, FakeTime, metrics, stopping_at, train

import sigmaspace as ss
from sigmaspace.mixture.defaults import MixtureDefaults
from sigmaspace.training.hooks import Hook, State

pytestmark = pytest.mark.usefixtures("blank_previews")


@pytest.fixture
def use(monkeypatch):
    """Gives each run the hook that a function makes from its trainer."""

    def use(make_hook):
        monkeypatch.setattr(MixtureDefaults, "hooks", lambda self, trainer, *_: [make_hook(trainer)])

    return use


class Diary(Hook):
    def __init__(self):
        self.entries = []

    def after_step(self, progress):
        self.entries.append(progress)

    def finish(self, clock):
        self.entries.append("finish")

    def outcome(self):
        return f"It saw {self.entries}."

    def state_dict(self):
        return State({"diary": self.entries}, {})

    def load_state_dict(self, state):
        self.entries = state.values["diary"]


def test_a_hook_sees_each_step_once_over_all_launches_and_has_the_last_word(use, tmp_path, capsys):
    use(lambda trainer: Diary())
    with stopping_at(1):
        train(VECTORS, tmp_path, steps=2, **PLAIN)
    train(VECTORS, tmp_path, quiet=False)
    assert "It saw [0.5, 1.0, 'finish']." in capsys.readouterr().err


class Impatient(Hook):
    def __init__(self, trainer):
        self.trainer = trainer

    def after_step(self, progress):
        self.trainer.has_stopped_early = self.trainer.steps >= 2


def test_a_run_that_a_hook_has_ended_stays_finished(use, tmp_path):
    use(Impatient)
    for _ in ("first", "again"):
        train(VECTORS, tmp_path, steps=100, **PLAIN)
        assert metrics(tmp_path)[-1]["step"] == "2"


def test_a_hook_that_fails_at_the_end_costs_no_training(use, tmp_path):
    class Failing(Hook):
        def finish(self, clock):
            raise MemoryError

    use(lambda trainer: Failing())
    with pytest.raises(MemoryError):
        train(VECTORS, tmp_path, steps=3, save_every=99, **PLAIN)
    assert (tmp_path / "checkpoints/step-0000003.safetensors").exists()
    ss.load(tmp_path)


def test_the_time_that_a_hook_takes_at_the_end_counts_but_does_not_lower_the_speed(use, tmp_path, monkeypatch):
    time = FakeTime(monkeypatch, step_seconds=0.5)

    class Slow(Hook):
        def finish(self, clock):
            time.now += 100

    use(lambda trainer: Slow())
    train(VECTORS, tmp_path, steps=2, **PLAIN)
    last = metrics(tmp_path)[-1]
    assert (float(last["seconds"]), float(last["examples_per_second"])) == (101, 2 * PLAIN["batch"])
