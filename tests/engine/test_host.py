"""The limits of a job on memory and cores, from mock files of the kernel."""

import os
import resource

import pytest

from zombi_jax.engine import host

GIB = 2**30
V2 = "30 1 0:26 / {top} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = [
    "31 1 0:27 {root} {top}/memory rw - cgroup cgroup rw,memory",
    "32 1 0:28 {root} {top}/cpu,cpuacct rw shared:9 master:2 - cgroup cgroup rw,cpu,cpuacct",
    "33 1 0:29 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset",
]


def forget():
    host._memory_of_job.cache_clear()
    host._core_limits_of_job.cache_clear()


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Sets up a machine of 512 GiB and 64 cores, and gives the GiB and the cores that the job has."""
    monkeypatch.setattr(host, "_PROC", tmp_path)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 2**27}.get)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (resource.RLIM_INFINITY,) * 2)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def node(files, mounts=(), root="/"):
        lines = ["22 1 8:1 / / rw - ext4 /dev/sda1 rw", *mounts]
        files = files | {"mountinfo": "\n".join(lines).format(top=tmp_path / "fs", root=root)}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        forget()
        return host.host_memory() / GIB, host.core_count()

    yield node
    forget()


def test_a_system_without_these_files_has_the_whole_machine(node):
    assert node({}) == (512, 64)
    assert host.worker_count() == 96


@pytest.mark.parametrize("limited", ["fs", "fs/slurm", "fs/slurm/job", "fs/slurm/job/step"])
@pytest.mark.parametrize("name", ["memory.max", "memory.high"])
def test_the_tightest_of_a_cgroup_and_its_ancestors_counts(node, limited, name):
    files = {
        "cgroup": "0::/slurm/job/step",
        "fs/slurm/memory.max": 100 * GIB,
        "fs/slurm/job/step/memory.max": "max",
        "fs/slurm/job/step/cpu.max": "max 100000",
        "fs/slurm/other/memory.max": GIB,
        "fs/slurm/other/cpu.max": "1000 100000",
    }
    assert node(files, [V2]) == (100, 64)
    assert node({f"{limited}/{name}": 3 * GIB, f"{limited}/cpu.max": "450000 100000"}, [V2]) == (3, 5)
    assert host.worker_count() == 3


@pytest.mark.parametrize(("root", "job"), [("/", "docker/a:b/"), ("/docker/a:b", "")])
def test_cgroups_of_version_1_on_a_host_and_in_a_container(node, root, job):
    files = {
        "cgroup": "5:cpuset:/\n4:memory:/docker/a:b/task\n3:cpu,cpuacct:/docker/a:b/task\n0::/",
        f"fs/memory/{job}task/memory.limit_in_bytes": 9223372036854771712,
        f"fs/cpu,cpuacct/{job}task/cpu.cfs_quota_us": -1,
        f"fs/cpu,cpuacct/{job}task/cpu.cfs_period_us": 100000,
    }
    assert node(files, [*V1, V2], root) == (512, 64)
    files = {
        f"fs/memory/{job}memory.limit_in_bytes": 2 * GIB,
        f"fs/cpu,cpuacct/{job}cpu.cfs_quota_us": 25000,
        f"fs/cpu,cpuacct/{job}cpu.cfs_period_us": 50000,
    }
    assert node(files, [*V1, V2], root) == (2, 1)
    assert node(files, V1, "/another/container") == (512, 64)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"MEM_PER_NODE": "4096", "CPUS_ON_NODE": "8"}, (4, 8)),
        ({"MEM_PER_CPU": "512", "CPUS_ON_NODE": "12", "CPUS_PER_TASK": "3"}, (6, 3)),
        ({"MEM_PER_NODE": "0", "CPUS_ON_NODE": "128"}, (512, 64)),
        ({"MEM_PER_NODE": "", "CPUS_PER_TASK": "many"}, (512, 64)),
    ],
)
def test_the_variables_of_slurm(node, monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert node({}) == expected


def test_what_the_process_holds_is_not_there_to_take(node, monkeypatch):
    sizes = {"VmSize": 7, "VmData": 4, "RssAnon": 1}
    status = "Name:\tpython\nGroups:\t\n" + "".join(f"{x}:\t {n * 2**20} kB\n" for x, n in sizes.items())
    assert node({"status": status})[0] == 511
    for kind, left in (resource.RLIMIT_AS, 3), (resource.RLIMIT_DATA, 6):
        limits = {resource.RLIMIT_AS: resource.RLIM_INFINITY, resource.RLIMIT_DATA: resource.RLIM_INFINITY}
        limits[kind] = 10 * GIB
        monkeypatch.setattr(resource, "getrlimit", lambda x, limits=limits: (limits[x], 99 * GIB))
        assert node({})[0] == left
