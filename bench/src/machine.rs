//! The hardware, and the memory of a process.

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
