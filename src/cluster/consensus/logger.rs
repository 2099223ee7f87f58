//! Passes Raft's log lines on. They use its own ids and are many, so all but errors are for debugging.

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
