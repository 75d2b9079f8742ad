import os

import pytest

from tiledsl.capability.threads import usable_threads
from tiledsl.errors import TargetError


@pytest.fixture(autouse=True)
def sixteen_cores(monkeypatch):
    monkeypatch.delenv("TILEDSL_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)


V2, V1 = "0::/pod/box\n", "3:memory:/other\n2:cpu,cpuacct:/pod/box\n"


@pytest.mark.parametrize(
    ("groups", "files", "threads"),
    [
        (V2, {}, 16),
        (V2, {"cpu.max": "max 100000"}, 16),
        (V2, {"cpu.max": "250000 100000"}, 3),
        (V2, {"pod/cpu.max": "200000 100000", "pod/box/cpu.max": "800000 100000"}, 2),
        (V2, {"cpu.max": "6400000 100000"}, 16),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "5", "cpu,cpuacct/cpu.cfs_period_us": "10"}, 1),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "10"}, 16),
    ],
)
def test_the_least_of_affinity_and_quotas_counts(tmp_path, groups, files, threads):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_threads(tmp_path) == threads


def test_the_variable_overrides_them(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEDSL_NUM_THREADS", " 24 ")
    assert usable_threads(tmp_path) == 24


@pytest.mark.parametrize("text", ["0", "-1", "many", "2.5", "1025"])
def test_a_bad_count_is_refused_by_name(monkeypatch, text):
    monkeypatch.setenv("TILEDSL_NUM_THREADS", text)
    with pytest.raises(TargetError, match=f"TILEDSL_NUM_THREADS must be .* '{text}'"):
        usable_threads()
