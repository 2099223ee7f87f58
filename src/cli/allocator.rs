//! Tunes the GNU allocator. That affects the whole process, so the program does it and not the
//! library. docs/performance.md has the gains.

#![allow(unsafe_code)]

use std::thread;
use std::time::{Duration, Instant};

const MIN_TRIM_INTERVAL: Duration = Duration::from_secs(5);

/// How many times as long as a trim the pause after it is. No thread can allocate during a trim.
const REST_PER_TRIM: u32 = 1000;

/// Makes all threads share one arena, and must be called before a second thread starts. A thread's
/// own arena grows by a system call for every page, which slows loading a tree, and cannot reuse
/// what is freed in another's.
pub fn use_one_arena() {
    // SAFETY: it takes two integers, and no other thread is reading the setting.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

/// Returns freed memory to the system, which the allocator does unasked only from its heap's end.
pub fn trim_for_ever() {
    loop {
        let started = Instant::now();
        // SAFETY: it takes the allocator's lock, and touches only free memory.
        unsafe { libc::malloc_trim(0) };
        thread::sleep(MIN_TRIM_INTERVAL.max(started.elapsed() * REST_PER_TRIM));
    }
}
