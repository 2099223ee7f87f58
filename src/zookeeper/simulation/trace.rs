//! Puts the simulated time and the member before each log line.

use std::cell::Cell;
use std::io::Write;

use super::Time;

thread_local! {
    static CONTEXT: Cell<(Time, usize)> = const { Cell::new((0, 0)) };
}

/// Names the time and the member that the next log lines come from.
pub fn set_context(now: Time, host: usize) {
    CONTEXT.set((now, host));
}

pub fn enable_if_asked() {
    if std::env::var_os("RUST_LOG").is_some() {
        let mut logger = env_logger::builder();
        logger.is_test(true).format(|out, record| {
            let (now, host) = CONTEXT.get();
            writeln!(out, "{now:6} ms, member {host}: {}", record.args())
        });
        _ = logger.try_init();
    }
}
