//! The data for a write: from an argument, a file or standard input.

use std::fs::File;
use std::io::{self, Read};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use getopts::Matches;

use super::{Failure, Flag, Result};
use crate::cli::shell::Source;

/// A guard against an endless input, far above what any server accepts.
pub const MAX_INPUT_BYTES: u64 = 256 << 20;

pub const BASE64_FLAG: Flag = ("b", "", "the data is in base64");
pub const FILE_FLAG: Flag =
    ("f", "FILE", "read the data from a file, or - for standard input, and leave out DATA");

/// Returns the data, if any was given, and the arguments after it.
pub fn take(flags: &Matches, source: Source) -> Result<(Option<Vec<u8>>, &[String])> {
    let (mut data, rest) = match (flags.opt_str("f"), &flags.free[1..]) {
        (Some(file), rest) => (read_file(&file, source)?, rest),
        (None, [text, rest @ ..]) => (text.clone().into_bytes(), rest),
        (None, []) => return Ok((None, &[])),
    };
    if flags.opt_present("b") {
        data.retain(|byte| !byte.is_ascii_whitespace());
        let not_base64 = |error| Failure::Usage(format!("the data is not base64: {error}"));
        data = STANDARD.decode(data).map_err(not_base64)?;
    }
    Ok((Some(data), rest))
}

pub fn read_file(name: &str, source: Source) -> Result<Vec<u8>> {
    let data = match name {
        "-" if source == Source::Arguments => read_all(io::stdin()),
        "-" => Err(io::Error::other("standard input holds the commands, so name a file")),
        _ => File::open(name).and_then(read_all),
    };
    data.map_err(|error| Failure::Other(format!("cannot read {name:?}: {error}")))
}

fn read_all(input: impl Read) -> io::Result<Vec<u8>> {
    let mut data = Vec::new();
    match input.take(MAX_INPUT_BYTES).read_to_end(&mut data)? as u64 {
        MAX_INPUT_BYTES => Err(io::ErrorKind::FileTooLarge.into()),
        _ => Ok(data),
    }
}
