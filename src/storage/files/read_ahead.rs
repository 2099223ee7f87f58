//! Reads and checks a file on a second thread, while the first builds the tree from it.

use std::io::{self, BufRead, Cursor, Read};
use std::sync::mpsc::{self, IntoIter};
use std::thread;

pub const PIECE_BYTES: usize = 256 << 10;
const PIECES_AHEAD: usize = 4;

/// Gives `consume` what `next_piece` returns, up to the first empty piece or error. `next_piece`
/// may have been called further than `consume` went.
pub fn read_ahead<T>(
    mut next_piece: impl FnMut() -> io::Result<Vec<u8>> + Send,
    consume: impl FnOnce(Pieces) -> T,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::sync_channel(PIECES_AHEAD);
    let produce = move || {
        loop {
            let piece = next_piece();
            let (is_end, has_failed) = (piece.as_ref().is_ok_and(Vec::is_empty), piece.is_err());
            if is_end || sender.send(piece).is_err() || has_failed {
                break;
            }
        }
    };
    thread::scope(|scope| {
        thread::Builder::new().name("paddock-read".into()).spawn_scoped(scope, produce)?;
        Ok(consume(Pieces { rest: receiver.into_iter(), current: Cursor::default() }))
    })
}

/// Whether [`read_ahead`] could not start its thread. The file must not then be taken for damaged.
pub fn is_spawn_failure(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}

/// What the second thread has read. Use either `next` or [`Read`], and not both.
pub struct Pieces {
    rest: IntoIter<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

impl Pieces {
    pub fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        self.rest.next().transpose()
    }
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.fill_buf()?.is_empty() {
            self.current = Cursor::new(self.next()?.unwrap_or_default());
        }
        self.current.read(buffer)
    }
}
