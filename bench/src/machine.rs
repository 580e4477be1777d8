//! The hardware, and the memory and processor time of a process.

use std::fs;

use anyhow::{Context, Result};
use sysinfo::{
    CpuRefreshKind, MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, RefreshKind,
    System,
};

pub fn describe() -> String {
    let wanted = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
    let system = System::new_with_specifics(wanted.with_memory(MemoryRefreshKind::everything()));
    format!(
        "Machine: {} x {}, {:.0} GiB, {}, load average {:.1}{}",
        std::thread::available_parallelism().map_or(1, usize::from),
        system.cpus().first().map_or("unknown processor", |cpu| cpu.brand().trim()),
        system.total_memory() as f64 / f64::from(1 << 30),
        System::kernel_long_version(),
        System::load_average().one,
        if cfg!(debug_assertions) {
            "\nThis is a debug build: its figures mean nothing."
        } else {
            ""
        },
    )
}

/// The resident memory of a process, in bytes.
pub fn resident(process: u32) -> Result<f64> {
    let pid = Pid::from_u32(process);
    let mut system = System::new();
    let memory = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, memory);
    Ok(system.process(pid).context("the process has ended")?.memory() as f64)
}

/// The processor time of every process at one moment.
pub struct Processes(Vec<Times>);

/// In hundredths of a second, which is what Linux reports whatever its own clock.
struct Times {
    id: u32,
    parent: u32,
    own: u64,
    ended_children: u64,
}

impl Processes {
    /// `None` on a system without Linux's `/proc`.
    pub fn read() -> Option<Self> {
        let times = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.parse().ok()?;
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            // The program's name, in brackets, may hold anything.
            let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
            let field = |index: usize| fields.get(index)?.parse::<u64>().ok();
            let (own, ended_children) = (field(11)? + field(12)?, field(13)? + field(14)?);
            Some(Times { id, parent: field(1)?.try_into().ok()?, own, ended_children })
        };
        let all: Vec<_> = fs::read_dir("/proc").ok()?.flatten().filter_map(times).collect();
        (!all.is_empty()).then_some(Self(all))
    }

    pub fn own_seconds(&self, id: u32) -> f64 {
        self.0.iter().filter(|it| it.id == id).map(|it| it.own).sum::<u64>() as f64 / 100.0
    }

    /// With its children, living or ended: Postgres has one for each connection.
    pub fn family_seconds(&self, id: u32) -> f64 {
        let family = self.0.iter().filter(|it| it.id == id || it.parent == id);
        family.map(|it| it.own + it.ended_children).sum::<u64>() as f64 / 100.0
    }
}
