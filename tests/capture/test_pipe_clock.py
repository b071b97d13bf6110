import pytest

from sottovoce.capture import pipe_clock


@pytest.fixture
def read_at(monkeypatch):
    """Returns a function that reads a block at a monotonic time, and returns the block's estimated end."""
    now = [0.0]
    monkeypatch.setattr(pipe_clock.time, "monotonic", lambda: now[0])
    clock = pipe_clock.PipeClock()

    def read(time_s, duration_s):
        now[0] = time_s
        return clock.add_block(duration_s)

    return read


def test_audio_that_waited_through_a_stall_keeps_its_time(read_at):
    assert [read_at(time_s, 0.5) for time_s in (0.5, 1)] == [0.5, 1]
    assert [read_at(601 + index / 100, 30) for index in range(20)] == [31 + 30 * index for index in range(20)]


def test_it_catches_up_with_a_source_that_dropped_samples(read_at):
    assert read_at(600, 4) == 4
    assert [read_at(600 + index / 2, 0.5) for index in range(1, 4)][-1] == 601.5


def test_a_source_that_is_faster_than_real_time_is_not_dated_in_the_future(read_at):
    assert [read_at(time_s, 30) for time_s in (0.1, 0.2)] == [0.1, 0.2]
