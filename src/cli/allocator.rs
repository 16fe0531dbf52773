//! Keeps glibc's allocator from holding on to memory that the agent has freed.

/// Limits how much freed memory glibc keeps at the ends of its arenas, where no trim reaches it.
///
/// By default glibc has eight arenas a core, and lets each keep twice the largest block ever freed. Each
/// backlog fills a few more of them, so the agent would grow with every outage.
pub(super) fn limit_retained_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // Batches stay below the size from which each block is mapped by itself.
        let settings = [
            (libc::M_ARENA_MAX, cores.min(16) as i32),
            (libc::M_MMAP_THRESHOLD, 1 << 20),
            (libc::M_TRIM_THRESHOLD, 2 << 20),
        ];
        for (setting, value) in settings {
            // SAFETY: `mallopt` takes no pointer, and no other thread runs yet. No crate offers it.
            unsafe { libc::mallopt(setting, value) };
        }
    }
}

/// Gives the freed memory within the arenas back to the system, every few seconds.
pub(super) async fn trim_periodically() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        // SAFETY: `malloc_trim` takes no pointer, and locks each arena. No crate offers it.
        unsafe { libc::malloc_trim(0) };
    }
}
