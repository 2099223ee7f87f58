//! Reads config files, up to a bound on their size.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{Error, FileContext, Result};

const MAX_BYTES: u64 = 1 << 20;

pub const NOT_UTF8: &str = "this is not UTF-8 text; if it is UTF-16, save it as UTF-8";

/// The number of a line and what is wrong with it.
pub type LineError = (usize, String);

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = File::open(path).map(|file| file.take(MAX_BYTES));
    file.and_then(|mut file| file.read_to_end(&mut bytes)).during("read", || path.to_owned())?;
    if bytes.len() as u64 == MAX_BYTES {
        let name = path.display();
        return Err(Error::Config(format!("{name}: a config file must be under 1 MiB")));
    }
    Ok(bytes)
}

/// Runs `parser` on the file's text, and puts the file's name in its error. Bytes that are not
/// UTF-8 become U+FFFD, so that a Latin-1 comment does no harm; paths and secrets check for it.
pub fn parse<T>(path: &Path, parser: impl FnOnce(&str) -> Result<T, LineError>) -> Result<T> {
    let (bytes, name) = (read(path)?, path.display());
    parser(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'))
        .map_err(|(line, problem)| Error::Config(format!("{name}, line {line}: {problem}")))
}
