//! Forwards raft-rs's `slog` lines to the `log` crate. They are many and use Raft's ids rather than
//! the members', so all but errors are lowered to the debugging levels.

use slog::{Drain, Level, Logger, Never, OwnedKVList, Record};

struct Forward;

impl Drain for Forward {
    type Ok = ();
    type Err = Never;

    fn log(&self, record: &Record, _: &OwnedKVList) -> Result<(), Never> {
        let level = match record.level() {
            Level::Critical | Level::Error => log::Level::Error,
            Level::Warning | Level::Info => log::Level::Debug,
            Level::Debug | Level::Trace => log::Level::Trace,
        };
        log::log!(target: "raft", level, "{}", record.msg());
        Ok(())
    }
}

pub fn logger() -> Logger {
    Logger::root(Forward, slog::o!())
}
