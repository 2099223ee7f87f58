//! ZooKeeper's client protocol: Jute records, requests, replies, error codes and paths.
//!
//! Decoded values borrow from the frame they came in, so the common requests allocate nothing.

/// Declares an enum that travels as a Jute int.
macro_rules! int_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $value:expr,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$doc])* $variant = $value,)+
        }

        impl $name {
            pub(crate) fn from_int(value: i32) -> Option<Self> {
                match value {
                    $($value => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }

        impl $crate::protocol::Encode for $name {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                (*self as i32).encode(out);
            }
        }

        impl $crate::protocol::Decode<'_> for $name {
            #[inline]
            fn decode(
                reader: &mut $crate::protocol::Reader<'_>,
            ) -> Result<Self, $crate::protocol::Malformed> {
                Self::from_int(reader.get()?).ok_or($crate::protocol::Malformed)
            }
        }
    };
}

/// Declares a struct whose fields travel in the order they are written.
macro_rules! record {
    (
        $(#[$meta:meta])*
        $name:ident $(<$life:lifetime>)? { $($(#[$doc:meta])* $field:ident: $type:ty,)+ }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name $(<$life>)? {
            $($(#[$doc])* pub $field: $type,)+
        }

        impl $(<$life>)? $crate::protocol::Encode for $name $(<$life>)? {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                // The braces copy the field, which a packed record cannot lend.
                $($crate::protocol::Encode::encode(&{ self.$field }, out);)+
            }
        }

        impl<'a> $crate::protocol::Decode<'a> for $name $(<$life>)? {
            #[inline]
            fn decode(
                reader: &mut $crate::protocol::Reader<'a>,
            ) -> Result<Self, $crate::protocol::Malformed> {
                Ok(Self { $($field: reader.get()?,)+ })
            }
        }
    };
}
pub(crate) use record;

mod acl;
#[cfg(test)]
pub mod arbitrary;
mod codes;
mod handshake;
mod jute;
pub mod path;
pub mod quota;
mod records;
mod request;
mod word;

pub use acl::{AclEntry, AclList, Perms, digest_id, user_name};
pub use codes::{AddWatchMode, CreateMode, ErrorCode, EventType, OpCode, WatchKind, xid};
pub use handshake::{ConnectRequest, ConnectResponse, Password};
pub use jute::{Decode, Encode, Malformed, Put, Reader};
pub use records::{MultiHeader, Notification, ReplyHeader, RequestHeader, SessionId, Stat, Zxid};
pub use request::{ANY_VERSION, Create, Op, Read, Request, SetWatches, Write};
pub use word::Word;
