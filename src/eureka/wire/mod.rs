//! Eureka's documents, in JSON and in XML.
//!
//! Both are read into one kind of tree, in which an XML attribute `a` is the key `@a` and mixed text
//! is `$`, just as Eureka's JSON has them.

mod batch;
mod decode;
mod encode;
mod json;
mod sync;
#[cfg(test)]
mod tests;
mod xml;

pub use batch::{
    Change, ChangeKind, Verdict, decode_batch, decode_verdicts, encode_batch, encode_verdicts,
};
pub use decode::{check_metadata_key, decode_instance, decode_listing};
pub use encode::{Writer, document, encode_instance};
pub use sync::{
    Phase, Renewal, SyncMessage, decode_record, decode_sync, encode_record, encode_sync,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Xml,
}

impl Format {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Xml => "application/xml",
        }
    }
}

/// Fails with what is wrong, for the sender to read.
pub type Decoded<T> = Result<T, String>;
