//! Keeps what the agent no longer needs out of its resident memory.

use std::time::Duration;

/// Unmaps the pages of the program and its libraries, once at the start and once when the components
/// have settled. They stay in the page cache, and those that are used again come back by themselves.
///
/// The kernel maps 64 KiB around each page that is touched, and a start touches code all over the
/// binary. Without this, that is most of an idle agent's resident size for as long as it runs.
pub(super) async fn release_start_up_code() {
    release_code();
    tokio::time::sleep(Duration::from_secs(1)).await;
    release_code();
}

/// Limits how much freed memory glibc keeps at the ends of its arenas, where no trim reaches it.
///
/// Left alone it has eight arenas a core, and lets each keep twice the largest block ever freed. Each
/// backlog fills a few more of them, so the agent would grow with every outage.
pub(super) fn restrain_allocator() {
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
            // SAFETY: it takes no pointer, and no other thread runs yet. No crate offers it.
            unsafe { libc::mallopt(setting, value) };
        }
    }
}

/// Gives the freed memory within the arenas back to the system, every few seconds.
pub(super) async fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        // SAFETY: it takes no pointer, and locks each arena while it works. No crate offers it.
        unsafe { libc::malloc_trim(0) };
    }
}

fn release_code() {
    let maps = std::fs::read_to_string("/proc/self/smaps").unwrap_or_default();
    let mut range = None;
    for line in maps.lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        match fields[..] {
            [addresses, "r-xp" | "r--p", _, _, _, path, ..] if path.starts_with('/') => {
                range = addresses.split_once('-').and_then(|(start, end)| {
                    usize::from_str_radix(start, 16).ok().zip(usize::from_str_radix(end, 16).ok())
                });
            }
            // Pages that were changed, as by relocations or a debugger, cannot be read back.
            ["Anonymous:", size, _] => range = range.filter(|_| size == "0"),
            ["Swap:", size, _] => {
                if let Some((start, end)) = range.take().filter(|_| size == "0") {
                    // SAFETY: the mapping is a file's, read-only and unchanged, so the kernel reads
                    // the same bytes back at the next access. No crate offers this for such memory.
                    unsafe { libc::madvise(start as *mut _, end - start, libc::MADV_DONTNEED) };
                }
            }
            _ => {}
        }
    }
}
