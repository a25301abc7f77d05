//! What the system says of its CPU and its memory, within the limits of this process's cgroups.

use std::fs;
use std::path::Path;

use strex_platform::MemoryInfo;

/// Where a cgroup hierarchy is mounted, its files of limit and usage, and its figure for the file
/// cache that it would drop first: for version 2, then version 1.
const CGROUPS: [[&str; 4]; 2] = [
    ["sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"],
    [
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
    ],
];

fn read(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default()
}

/// The number after `name`, on the line that starts with it.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

pub(crate) fn cpu_name() -> String {
    let text = read(Path::new("/proc"), "cpuinfo");
    let model = text.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or_else(|| format!("{} CPU", std::env::consts::ARCH), |(_, name)| name.trim().into())
}

pub(crate) fn memory() -> MemoryInfo {
    // SAFETY: `sysconf` has no preconditions.
    let physical =
        unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) };
    memory_under(Path::new("/"), physical.max(0) as u64)
}

fn memory_under(root: &Path, physical: u64) -> MemoryInfo {
    let available = field(&read(root, "proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
    let mut info = MemoryInfo { total: physical, free: available.unwrap_or(physical) };
    for line in read(root, "proc/self/cgroup").lines() {
        let (group, [mount, limit, usage, cache]) = match line.splitn(3, ':').collect::<Vec<_>>()[..]
        {
            [_, "", group] => (group, CGROUPS[0]),
            [_, names, group] if names.split(',').any(|name| name == "memory") => {
                (group, CGROUPS[1])
            }
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = root.join(mount).join(group);
            if let Some(limit) = field(&read(&folder, limit), "").filter(|&limit| limit < physical)
            {
                let usage = field(&read(&folder, usage), "").unwrap_or(0);
                let cache = field(&read(&folder, "memory.stat"), cache).unwrap_or(0);
                info.total = info.total.min(limit);
                info.free = info.free.min(limit.saturating_sub(usage.saturating_sub(cache)));
            }
        }
    }
    info
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory_with(files: &[(&str, &str)]) -> (u64, u64) {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in
            [("proc/meminfo", "MemFree: 1 kB\nMemAvailable:  8 kB\n")].iter().chain(files)
        {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let info = memory_under(root.path(), 10_000);
        (info.free, info.total)
    }

    #[test]
    fn without_a_limit_the_machines_memory_counts() {
        let files = [("proc/self/cgroup", "0::/\n"), ("sys/fs/cgroup/memory.max", "max\n")];
        assert_eq!(memory_with(&files), (8192, 10_000));
    }

    #[test]
    fn the_tightest_enclosing_cgroup_counts_without_its_idle_cache() {
        let files = [
            ("proc/self/cgroup", "0::/a/b\n"),
            ("sys/fs/cgroup/a/b/memory.max", "6000\n"),
            ("sys/fs/cgroup/a/memory.max", "5000\n"),
            ("sys/fs/cgroup/a/memory.current", "3000\n"),
            ("sys/fs/cgroup/a/memory.stat", "active_file 7\ninactive_file 500\n"),
        ];
        assert_eq!(memory_with(&files), (2500, 5000));
    }

    #[test]
    fn a_container_on_cgroup_v1_sees_its_limit_at_the_mount() {
        let files = [
            ("proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n"),
        ];
        assert_eq!(memory_with(&files), (3000, 4000));
    }
}
