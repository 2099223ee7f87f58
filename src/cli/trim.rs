//! Returns freed memory to the system. The GNU allocator keeps whatever lies below a live block,
//! so a server that once held a million nodes would otherwise keep 250 MiB for good.

use std::time::{Duration, Instant};
use std::{io, thread};

const MIN_INTERVAL: Duration = Duration::from_secs(5);

/// Other threads cannot allocate during a trim, so trims get at most one part in this of the time.
const REST_PER_TRIM: u32 = 1000;

/// The thread lasts as long as the process, which is why the library starts none.
pub fn start() -> io::Result<()> {
    let trim_for_ever = || {
        loop {
            let started = Instant::now();
            // SAFETY: `malloc_trim` takes the allocator's locks, and touches only free memory.
            #[allow(unsafe_code)]
            unsafe {
                libc::malloc_trim(0)
            };
            thread::sleep(MIN_INTERVAL.max(started.elapsed() * REST_PER_TRIM));
        }
    };
    thread::Builder::new().name("paddock-trim".into()).spawn::<_, ()>(trim_for_ever).map(drop)
}
