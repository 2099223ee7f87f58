//! Puts documents together from pages that are encoded, and compressed, once.
//!
//! A deflate stream that is flushed ends on a byte, so pages compressed apart can simply follow one
//! another. The short text between them goes in stored blocks, and their checksums combine.

use std::io::Write;
use std::mem;
use std::sync::Arc;

use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};

use super::catalog::Entry;
use crate::eureka::instance::StatusCounts;
use crate::eureka::wire::{Format, Writer};
use crate::http::Body;

/// Deflate, with no name and no time, from an unknown system.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const LAST_BLOCK: [u8; 5] = [1, 0, 0, 0xff, 0xff];

#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    pub format: Format,
    pub gzip: bool,
}

impl Encoding {
    pub(super) const COUNT: usize = 4;

    pub(super) fn index(self) -> usize {
        self.format as usize * 2 + usize::from(self.gzip)
    }
}

pub struct Piece {
    bytes: Arc<[u8]>,
    /// Of the text, if `bytes` are compressed.
    checksum: Crc,
}

/// Instances as items of a list.
pub fn page<'a>(entries: impl Iterator<Item = &'a Entry>, encoding: Encoding) -> Piece {
    let (mut text, mut checksum) = (Vec::new(), Crc::new());
    let mut writer = Writer::new(encoding.format, &mut text);
    for entry in entries {
        writer.begin_item("instance");
        writer.instance(&entry.instance, entry.renewed_ms);
        writer.end_item("instance");
    }
    if !encoding.gzip {
        return Piece { bytes: text.into(), checksum };
    }
    checksum.update(&text);
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(2));
    encoder.write_all(&text).and_then(|()| encoder.flush()).expect("a Vec takes all");
    Piece { bytes: encoder.get_ref().as_slice().into(), checksum }
}

pub struct Assembly {
    encoding: Encoding,
    pieces: Vec<Arc<[u8]>>,
    /// What has been written since the last page.
    text: Vec<u8>,
    checksum: Crc,
}

impl Assembly {
    /// An `applications` document, to which `add` adds each of `applications`.
    pub fn listing<T>(
        encoding: Encoding,
        version: i64,
        counts: &StatusCounts,
        applications: impl IntoIterator<Item = T>,
        mut add: impl FnMut(&mut Self, T),
    ) -> Body {
        Self::document(encoding, "applications", |assembly| {
            assembly.writer().text("versions__delta", &version.to_string());
            assembly.writer().text("apps__hashcode", &counts.hash_code());
            assembly.writer().begin_list("application");
            applications.into_iter().for_each(|application| add(assembly, application));
            assembly.writer().end_list();
        })
    }

    pub fn application<'a>(&mut self, name: &str, pages: impl IntoIterator<Item = &'a Piece>) {
        self.writer().begin_item("application");
        self.application_members(name, pages);
        self.writer().end_item("application");
    }

    pub fn lone_application<'a>(
        encoding: Encoding,
        name: &str,
        pages: impl Iterator<Item = &'a Piece>,
    ) -> Body {
        Self::document(encoding, "application", |assembly| {
            assembly.application_members(name, pages)
        })
    }

    fn application_members<'a>(&mut self, name: &str, pages: impl IntoIterator<Item = &'a Piece>) {
        self.writer().text("name", name);
        self.writer().begin_list("instance");
        for (index, page) in pages.into_iter().enumerate() {
            if index > 0 {
                self.writer().separator();
            }
            self.end_text();
            self.checksum.combine(&page.checksum);
            self.pieces.push(page.bytes.clone());
        }
        self.writer().end_list();
    }

    fn document(encoding: Encoding, root: &str, members: impl FnOnce(&mut Self)) -> Body {
        let pieces = Vec::from_iter(encoding.gzip.then(|| GZIP_HEADER.into()));
        let mut assembly = Self { encoding, pieces, text: Vec::new(), checksum: Crc::new() };
        assembly.writer().begin_document(root);
        members(&mut assembly);
        assembly.writer().end_document(root);
        assembly.end_text();
        if encoding.gzip {
            let (sum, length) = (assembly.checksum.sum(), assembly.checksum.amount());
            assembly
                .pieces
                .push([&LAST_BLOCK[..], &sum.to_le_bytes(), &length.to_le_bytes()].concat().into());
        }
        assembly.pieces.into()
    }

    fn writer(&mut self) -> Writer<'_> {
        Writer::new(self.encoding.format, &mut self.text)
    }

    fn end_text(&mut self) {
        for block in mem::take(&mut self.text).chunks(u16::MAX.into()) {
            if self.encoding.gzip {
                let length = block.len() as u16;
                self.checksum.update(block);
                self.pieces.push(
                    [&[0], &length.to_le_bytes()[..], &(!length).to_le_bytes(), block]
                        .concat()
                        .into(),
                );
            } else {
                self.pieces.push(block.into());
            }
        }
    }
}
