//! What the two stores share below their formats.

pub(super) mod folder;
pub(super) mod layout;
mod lock_file;
#[cfg(feature = "inspect")]
pub(super) mod progress;
pub(super) mod read_ahead;
#[cfg(target_os = "linux")]
mod shrink;
pub(super) mod window;

pub use folder::{Folder, RealFolder};
pub use layout::VERSION_FOLDER;
#[cfg(feature = "inspect")]
pub use {layout::belongs_to_member, progress::ReadProgress};

use crate::protocol::record;

record! {
    /// The start of a log or snapshot.
    FileHeader {
        magic: i32,
        version: i32,
        /// Unused.
        database_id: i64,
    }
}

impl FileHeader {
    pub const BYTES: usize = 16;
    pub const LOG: Self = Self { magic: i32::from_be_bytes(*b"ZKLG"), version: 2, database_id: 0 };
    pub const SNAPSHOT: Self =
        Self { magic: i32::from_be_bytes(*b"ZKSN"), version: 2, database_id: -1 };
}
