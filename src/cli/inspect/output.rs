//! Standard output, as text or as JSON lines.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;

use serde_json::Value;

use super::json;
use super::progress::Progress;
use crate::cli::Exit;

const BUFFER_BYTES: usize = 64 << 10;

/// A failed write does not stop the command, so a closed pipe never changes the verdict of a check
/// or abandons a repair. Commands that only print stop early by asking `is_open`.
pub struct Output {
    stdout: File,
    destination: Destination,
    is_json: bool,
    buffer: Vec<u8>,
    failure: Option<io::Error>,
    pub progress: Arc<Progress>,
}

#[derive(PartialEq)]
enum Destination {
    Terminal,
    Pipe,
    File,
}

impl Output {
    pub fn new(is_json: bool) -> io::Result<Self> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let kind = stdout.metadata()?.file_type();
        let destination = if stdout.is_terminal() {
            Destination::Terminal
        } else if kind.is_fifo() || kind.is_socket() {
            Destination::Pipe
        } else {
            Destination::File
        };
        let progress = Arc::new(Progress::new());
        Ok(Self { stdout, destination, is_json, buffer: Vec::new(), failure: None, progress })
    }

    pub fn is_open(&self) -> bool {
        self.failure.is_none()
    }

    /// Prints one result in the form that was asked for.
    pub fn print<T: Display>(&mut self, text: impl FnOnce() -> T, json: impl FnOnce() -> Value) {
        if !self.is_open() {
            return;
        }
        if self.is_json { self.line(json::line(&json())) } else { self.line(text()) }
    }

    /// Prints something that only people need, and so not with `--json`.
    pub fn remark(&mut self, text: impl Display) {
        if !self.is_json {
            self.line(text);
        }
    }

    /// Writes what is buffered. A closed pipe is no failure.
    pub fn finish(&mut self) -> Result<(), Exit> {
        self.progress.clear();
        self.flush();
        match self.failure.as_ref().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
            Some(error) => Err(Exit::Failed(format!("cannot write the output: {error}"))),
            None => Ok(()),
        }
    }

    fn line(&mut self, line: impl Display) {
        _ = writeln!(self.buffer, "{line}");
        if self.destination == Destination::Terminal || self.buffer.len() >= BUFFER_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        match self.destination {
            Destination::Terminal => self.progress.clear(),
            // From now on a pager or a filter may be drawing on the same terminal.
            Destination::Pipe => self.progress.stop(),
            Destination::File => {}
        }
        if self.is_open() {
            self.failure = self.stdout.write_all(&self.buffer).err();
        }
        self.buffer.clear();
    }
}
