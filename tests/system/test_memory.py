import pytest

from sottovoce.system import memory


def write_file(root, name, text):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)


@pytest.mark.parametrize(
    ("swaps", "limit", "expected"),
    [("", None, False), ("/swap file", None, True), ("/swap", "max", True), ("/swap", "0", False)],
)
def test_can_swap_unless_a_control_group_forbids_it(tmp_path, swaps, limit, expected):
    write_file(tmp_path, "proc/swaps", f"Filename Type\n{swaps}")
    write_file(tmp_path, "proc/self/cgroup", "0::/system.slice/sottovoce.service\n")
    if limit:
        write_file(tmp_path, "sys/fs/cgroup/system.slice/memory.swap.max", limit)
    assert memory.can_swap(tmp_path) is expected
