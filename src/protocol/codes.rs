//! The protocol's numbers.

use super::{Decode, Encode, Malformed, Reader};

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

        impl Encode for $name {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                (*self as i32).encode(out);
            }
        }

        impl Decode<'_> for $name {
            #[inline]
            fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                Self::from_int(reader.get()?).ok_or(Malformed)
            }
        }
    };
}

/// Xids that mark a message as outside the ordinary sequence of requests.
pub mod xid {
    pub const NOTIFICATION: i32 = -1;
    pub const PING: i32 = -2;
    pub const AUTH: i32 = -4;
    pub const SET_WATCHES: i32 = -8;
}

int_enum! {
    /// The type of a request or of a transaction.
    OpCode {
        Create = 1,
        Delete = 2,
        Exists = 3,
        GetData = 4,
        SetData = 5,
        GetAcl = 6,
        SetAcl = 7,
        GetChildren = 8,
        Sync = 9,
        Ping = 11,
        GetChildren2 = 12,
        Check = 13,
        Multi = 14,
        Create2 = 15,
        Reconfig = 16,
        CheckWatches = 17,
        RemoveWatches = 18,
        CreateContainer = 19,
        DeleteContainer = 20,
        CreateTtl = 21,
        MultiRead = 22,
        Auth = 100,
        SetWatches = 101,
        Sasl = 102,
        GetEphemerals = 103,
        GetAllChildrenNumber = 104,
        SetWatches2 = 105,
        AddWatch = 106,
        WhoAmI = 107,
        CreateSession = -10,
        CloseSession = -11,
        Error = -1,
    }
}

int_enum! {
    /// Why an operation failed, with ZooKeeper's number for it.
    #[non_exhaustive]
    ErrorCode {
        /// The server failed for a reason of its own.
        SystemError = -1,
        /// An earlier operation of the same multi failed.
        RuntimeInconsistency = -2,
        /// The server found its data inconsistent.
        DataInconsistency = -3,
        /// The connection broke before the reply came. A write may or may not have happened.
        ConnectionLoss = -4,
        /// A message could not be decoded, or is too large.
        Marshalling = -5,
        /// The server does not offer the operation.
        Unimplemented = -6,
        /// The operation timed out.
        OperationTimeout = -7,
        /// A path, mode or other argument is not valid.
        BadArguments = -8,
        /// The server does not know the session.
        UnknownSession = -12,
        /// The requested ensemble would have no quorum.
        NewConfigNoQuorum = -13,
        /// Another reconfiguration is under way.
        ReconfigInProgress = -14,
        /// The API was misused.
        ApiError = -100,
        /// The node, or its parent, does not exist.
        NoNode = -101,
        /// The node's ACL forbids the operation.
        NoAuth = -102,
        /// The node's version is not the expected one.
        BadVersion = -103,
        /// The parent is ephemeral.
        NoChildrenForEphemerals = -108,
        /// The node exists already.
        NodeExists = -110,
        /// The node has children.
        NotEmpty = -111,
        /// The session has ended.
        SessionExpired = -112,
        /// A callback is not valid.
        InvalidCallback = -113,
        /// The ACL is empty, or has an unknown scheme or a bad id.
        InvalidAcl = -114,
        /// The credentials were refused.
        AuthFailed = -115,
        /// The session has moved to another server.
        SessionMoved = -118,
        /// The server is read-only.
        NotReadOnly = -119,
        /// A local session cannot own an ephemeral node.
        EphemeralOnLocalSession = -120,
        /// There is no such watch.
        NoWatcher = -121,
        /// The request timed out.
        RequestTimeout = -122,
        /// Reconfiguration is turned off.
        ReconfigDisabled = -123,
        /// The server requires authentication.
        AuthRequired = -124,
        /// A hard quota would be exceeded.
        QuotaExceeded = -125,
        /// The server shed the request under load.
        Throttled = -127,
    }
}

int_enum! {
    /// The flags of a create request.
    CreateMode {
        Persistent = 0,
        Ephemeral = 1,
        PersistentSequential = 2,
        EphemeralSequential = 3,
        Container = 4,
        Ttl = 5,
        TtlSequential = 6,
    }
}

impl CreateMode {
    pub fn is_sequential(self) -> bool {
        matches!(self, Self::PersistentSequential | Self::EphemeralSequential | Self::TtlSequential)
    }

    pub fn is_ephemeral(self) -> bool {
        matches!(self, Self::Ephemeral | Self::EphemeralSequential)
    }

    pub fn has_ttl(self) -> bool {
        matches!(self, Self::Ttl | Self::TtlSequential)
    }
}

int_enum! {
    /// What happened to a watched node.
    EventType {
        /// The node was created.
        Created = 1,
        /// The node was deleted.
        Deleted = 2,
        /// The node's data was set.
        DataChanged = 3,
        /// A child was created or deleted.
        ChildrenChanged = 4,
    }
}

int_enum! {
    /// Which watches to check or remove.
    WatchKind {
        /// One-shot watches on a node's children.
        Children = 1,
        /// One-shot watches on a node's data or existence.
        Data = 2,
        /// Every kind.
        Any = 3,
        /// Persistent watches on one node.
        Persistent = 4,
        /// Persistent watches on a subtree.
        Recursive = 5,
    }
}

int_enum! {
    /// The reach of a watch that outlives its first event.
    AddWatchMode {
        /// Every event of one node.
        Persistent = 0,
        /// Creation, deletion and data changes of a node and its descendants.
        Recursive = 1,
    }
}
