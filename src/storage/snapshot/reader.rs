//! Loads and verifies snapshots.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};

use adler32::RollingAdler32;

use super::compression::decompress;
use crate::database::{CONFIG_PATH, Loader, Rules, StoredStat, ZkDatabase};
use crate::protocol::{AclList, Malformed, Put, Reader, Zxid};
use crate::storage::files::FileHeader;
use crate::storage::files::read_ahead::{PIECE_BYTES, read_ahead};
use crate::storage::files::window::Window;
use crate::storage::zookeeper::DataFile;

/// Ends the nodes, and each seal.
pub const END_MARK: &str = "/";
/// Stands for the open ACL without being listed.
pub const OPEN_ACL_ID: i64 = -1;

/// A long checksum and the end mark.
const SEAL_BYTES: usize = 13;

pub struct Snapshot {
    pub database: ZkDatabase,
    /// The last zxid that may show in it. For a fuzzy one this is past the zxid in its name.
    pub reaches: Zxid,
    /// Before compression.
    pub bytes: u64,
    /// False if it lacks `/zookeeper/config`, as those of ZooKeeper 3.4 do, or has what only
    /// ZooKeeper writes: a digest at its end, or the open ACL in its list of ACLs.
    pub may_be_paddocks: bool,
}

pub fn load_snapshot(
    file: &DataFile,
    source: impl Read + Send,
    rules: Rules,
) -> io::Result<Snapshot> {
    let mut sealed = Sealed::new(decompress(file, source)?);
    let next_piece = || {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        sealed.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece).map(|_| piece)
    };
    let mut loader = Loader::new(rules);
    let Signs { newest, is_zookeepers } =
        read_ahead(next_piece, |pieces| load(Input(Window::new(pieces)), &mut loader))??;
    let bytes = sealed.finish()?;
    let (reaches, may_be_paddocks) = (file.zxid.max(newest), loader.has_config() && !is_zookeepers);
    Ok(Snapshot { database: loader.finish(file.zxid), reaches, bytes, may_be_paddocks })
}

/// What a snapshot shows besides its data.
struct Signs {
    /// The newest zxid that may show in it.
    newest: Zxid,
    is_zookeepers: bool,
}

fn load(mut input: Input<impl Read>, loader: &mut Loader) -> io::Result<Signs> {
    if input.record(|reader| reader.get::<FileHeader>())?.magic != FileHeader::SNAPSHOT.magic {
        return Err(invalid("it does not begin as a snapshot does".into()));
    }
    for _ in 0..input.record(|reader| reader.get::<i32>())? {
        let (session, timeout_ms) = input.record(|reader| reader.get())?;
        loader.add_session(session, timeout_ms);
    }
    let in_nodes = input.acls_and_nodes(loader)?;

    // Each of the optional blocks that follow the first seal begins with a zxid.
    let trailer = input.0.fill(SEAL_BYTES + 8)?.get(SEAL_BYTES..).unwrap_or_default();
    Ok(Signs {
        newest: in_nodes.newest.max(Reader::new(trailer).get().unwrap_or_default()),
        is_zookeepers: in_nodes.is_zookeepers || !trailer.is_empty(),
    })
}

#[cfg(feature = "inspect")]
impl crate::storage::zookeeper::DataDirectory {
    /// Loads one snapshot, whether or not recovery would.
    pub fn load_snapshot(&self, file: &DataFile, rules: Rules) -> io::Result<Snapshot> {
        load_snapshot(file, self.open(file).map_err(io::Error::other)?, rules)
    }
}

/// Checks the checksum without building the tree.
pub fn verify_snapshot(file: &DataFile, source: impl Read + Send) -> io::Result<()> {
    Sealed::new(decompress(file, source)?).finish().map(drop)
}

struct Input<R>(Window<R>);

impl<R: Read> Input<R> {
    fn acls_and_nodes(&mut self, loader: &mut Loader) -> io::Result<Signs> {
        let mut acls = HashMap::new();
        for _ in 0..self.record(|reader| reader.get::<i32>())? {
            let (id, acl) =
                self.record(|reader| Ok((reader.get::<i64>()?, loader.share_acl(reader.get()?))))?;
            acls.insert(id, acl);
        }
        let is_zookeepers = acls.values().any(|acl| acl.list() == AclList::OPEN);
        let open = loader.share_acl(AclList::OPEN);
        // A fuzzy snapshot can name an ACL that it does not list. The log then sets it.
        let unlisted = loader.share_acl(AclList::CLOSED);
        let mut newest = Zxid(0);
        loop {
            let offset = self.0.offset();
            let added = self.record(|reader| {
                let path = reader.get()?;
                if path == END_MARK {
                    return Ok(None);
                }
                let (data, acl_id, stat): (_, _, StoredStat) = reader.get()?;
                // An ensemble's configuration carries its own version in place of a zxid.
                if path != CONFIG_PATH {
                    newest = newest.max(stat.mzxid).max(stat.pzxid);
                }
                let acl = match acl_id {
                    OPEN_ACL_ID => &open,
                    _ => acls.get(&acl_id).unwrap_or(&unlisted),
                };
                Ok(Some(loader.add_node(path, data, acl.clone(), stat)))
            })?;
            let Some(added) = added else { return Ok(Signs { newest, is_zookeepers }) };
            added.map_err(|_| invalid(format!("the node at offset {offset} fits nowhere")))?;
        }
    }

    /// Records carry no length, so `decode` is tried on more and more input until it succeeds.
    #[inline]
    fn record<T>(
        &mut self,
        mut decode: impl FnMut(&mut Reader) -> Result<T, Malformed>,
    ) -> io::Result<T> {
        const MAX_RECORD_BYTES: usize = 1 << 30;
        let mut wanted = 1;
        loop {
            let bytes = self.0.fill(wanted)?;
            let mut reader = Reader::new(bytes);
            if let Ok(value) = decode(&mut reader) {
                let length = bytes.len() - reader.remaining().len();
                self.0.consume(length);
                return Ok(value);
            }
            if bytes.len() < wanted || bytes.len() > MAX_RECORD_BYTES {
                return Err(invalid(format!("it is cut or corrupt at offset {}", self.0.offset())));
            }
            wanted = bytes.len() * 2;
        }
    }
}

/// Checks the last seal of whatever is read through it, which covers every byte before it.
struct Sealed<R> {
    source: R,
    checksum: RollingAdler32,
    /// The latest bytes, kept out of the checksum in case they are that seal.
    held: Vec<u8>,
    total_bytes: u64,
}

impl<R: Read> Sealed<R> {
    fn new(source: R) -> Self {
        Self { source, checksum: RollingAdler32::new(), held: Vec::new(), total_bytes: 0 }
    }

    /// Reads the rest, and returns the length of the whole.
    fn finish(mut self) -> io::Result<u64> {
        io::copy(&mut io::BufReader::with_capacity(PIECE_BYTES, &mut self), &mut io::sink())?;
        match *Vec::new().put((i64::from(self.checksum.hash()), END_MARK)) == self.held {
            true => Ok(self.total_bytes),
            false => Err(invalid("it is cut short or fails its checksum".into())),
        }
    }
}

impl<R: Read> Read for Sealed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.total_bytes += length as u64;
        let (early, late) = buffer[..length].split_at(length.saturating_sub(SEAL_BYTES));
        let released = (self.held.len() + late.len()).saturating_sub(SEAL_BYTES);
        self.checksum.update_buffer(self.held.drain(..released).as_slice());
        self.checksum.update_buffer(early);
        self.held.extend_from_slice(late);
        Ok(length)
    }
}

fn invalid(problem: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem)
}
