//! One line on standard error that shows how far slow work has come, if that is a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::text;
use crate::mutex::lock;
use crate::storage::files::OnProgress;

/// Work that is quicker than this shows nothing.
const INTERVAL: Duration = Duration::from_millis(150);
const ERASE_LINE: &str = "\x1b[K";

pub struct Progress(Mutex<Line>);

struct Line {
    /// When the line may next be drawn, if ever.
    due: Option<Instant>,
    is_shown: bool,
}

impl Progress {
    pub fn new() -> Self {
        let due = io::stderr().is_terminal().then(|| Instant::now() + INTERVAL);
        Self(Mutex::new(Line { due, is_shown: false }))
    }

    /// Shows the reading of files. `None` if nothing is ever drawn.
    pub fn callback(self: &Arc<Self>) -> Option<OnProgress> {
        let progress = self.clone();
        let report = move |name: &str, offset: u64, length: u64| {
            let percent = (offset.saturating_mul(100) / length.max(1)).min(100);
            progress.show(format_args!("reading {name}: {percent}% of {}", text::size(length)));
        };
        lock(&self.0).due.is_some().then(|| Arc::new(report) as OnProgress)
    }

    pub fn show(&self, text: impl Display) {
        let mut line = lock(&self.0);
        if line.due.is_some_and(|due| due <= Instant::now()) {
            // The cursor goes back, so that a warning overwrites the line.
            _ = io::stderr().write_all(format!("{text}{ERASE_LINE}\r").as_bytes());
            *line = Line { due: Some(Instant::now() + INTERVAL), is_shown: true };
        }
    }

    pub fn clear(&self) {
        if std::mem::take(&mut lock(&self.0).is_shown) {
            _ = io::stderr().write_all(ERASE_LINE.as_bytes());
        }
    }

    pub fn stop(&self) {
        self.clear();
        lock(&self.0).due = None;
    }
}
