import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedfault.signals.splits import Part, Role, separate_windows, split

WINDOW = 100


def part(label, recording, windows=10, group="", first=0, validation=False):
    return Part(label, recording, group, validation, first + 50 * np.arange(windows))


@st.composite
def sites(draw):
    parts = []
    for recording in range(draw(st.integers(1, 9))):
        label, group = draw(st.sampled_from("abc")), draw(st.sampled_from(["", "m1", "m2", "m3"]))
        for first in draw(st.sets(st.sampled_from([0, 200, 1000]), min_size=1)):
            parts.append(part(label, f"r{recording}", draw(st.integers(1, 12)), group, first))
    return parts


@given(sites(), st.integers(0, 5))
def test_nothing_leaks_and_every_class_is_still_trained(parts, seed):
    roles, kinds = split(parts, WINDOW, 0.2, seed)

    def windows(role):
        return [
            (p, start) for p, r in zip(parts, roles, strict=True) for start in p.starts[r == role]
        ]

    trained, held = windows(Role.TRAIN), windows(Role.HELD_OUT)
    assert {p.label for p, _ in trained} == {p.label for p in parts}
    assert {p.label for p, _ in held} == {label for label in kinds if kinds[label] != "none"}
    for a, a_start in held:
        for b, b_start in trained:
            if a.recording == b.recording:
                assert kinds[a.label] == "time" and a_start - b_start >= 1.25 * WINDOW
            if a.group and a.group == b.group:
                assert kinds[a.label] != "group"


def test_each_class_is_split_at_the_coarsest_level_it_allows():
    parts = [
        part("by group", "r1", group="m1"),
        part("by group", "r2", group="m1"),
        part("by group", "r3", group="m2"),
        part("by recording", "r4", group="m3"),
        part("by recording", "r5", group="m3"),
        part("in time", "r6"),
        part("short", "r7", windows=2),
        part("marked", "r8"),
        part("marked", "r9", validation=True),
    ]
    roles, kinds = split(parts, WINDOW, 0.2, 0)
    assert [kinds[p.label] for p in parts[2:8]] == [
        "group", "recording", "recording", "time", "none", "manifest",
    ]  # fmt: skip
    assert roles[5].tolist() == [Role.TRAIN] * 6 + [Role.GAP] * 2 + [Role.HELD_OUT] * 2
    assert (set(roles[7]), set(roles[8])) == ({Role.TRAIN}, {Role.HELD_OUT})


def test_the_share_is_held_out_and_the_seed_chooses_which():
    parts = [part("a", f"r{number}") for number in range(20)]
    held = [
        {n for n, r in enumerate(split(parts, WINDOW, 0.2, seed)[0]) if r[0]} for seed in (0, 1)
    ]
    assert list(map(len, held)) == [4, 4]
    assert held[0] != held[1]


def test_overlapping_and_repeated_windows_count_once():
    starts = 50 * np.arange(9)
    assert separate_windows([("r1", starts), ("r1", starts), ("r2", starts[:2])], WINDOW) == 6
