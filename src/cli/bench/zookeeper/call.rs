//! The requests that the generator sends, and the replies that each may get.

use std::iter;

use fastrand::Rng;

use crate::cli::bench::pipeline::Fault;
use crate::protocol::{
    ANY_VERSION, AclList, ConnectRequest, CreateMode, Encode, ErrorCode, EventType, Malformed,
    OpCode, Put, Reader, ReplyHeader, SessionId, Stat, Zxid,
};

const SESSION_TIMEOUT_MS: i32 = 30_000;
const NAME_BYTES: usize = 8;
const MALFORMED: &str = "the reply is malformed";
const OTHER_DATA: &str = "the reply's data is not what was written";
const OTHER_PATH: &str = "the reply names another path";

/// A request, with the number of its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Read(u32),
    Write(u32),
    Create(u32),
    Delete(u32),
    /// Reads the first node, and leaves a watch on it.
    Watch,
    /// Sends nothing, and is answered by the notification of the watch on the first node.
    AwaitNotification,
    CreateRoot,
    DeleteRoot,
    Sync,
    Connect,
    Ping,
    Close,
}

/// The paths and values of one run's nodes.
///
/// A value starts with its node's number, so that another node's data does not pass for it.
/// The rest is random, so that no server gains by compressing it.
pub struct Nodes {
    pub root: String,
    filler: Vec<u8>,
    tag_bytes: usize,
}

impl Nodes {
    pub fn new(run_id: u64, value_bytes: usize) -> Self {
        let tag_bytes = value_bytes.min(size_of::<u32>());
        let mut rng = Rng::with_seed(run_id);
        let filler = iter::repeat_with(|| rng.u8(..)).take(value_bytes - tag_bytes).collect();
        Self { root: format!("/paddock-bench-{run_id:012x}"), filler, tag_bytes }
    }

    pub fn value_bytes(&self) -> usize {
        self.tag_bytes + self.filler.len()
    }

    /// Appends the call's frame.
    #[inline]
    pub fn encode(&self, call: Call, xid: i32, out: &mut Vec<u8>) {
        let (path, value) = (|node| Path(self, node), |node| Value(self, node));
        let (root, acl_and_mode) = (&self.root, (AclList::OPEN, CreateMode::Persistent));
        match call {
            Call::Read(node) => out.put_frame((xid, OpCode::GetData, path(node), false)),
            Call::Write(node) => {
                out.put_frame((xid, OpCode::SetData, (path(node), value(node), ANY_VERSION)));
            }
            Call::Create(node) => {
                out.put_frame((xid, OpCode::Create, (path(node), value(node), acl_and_mode)));
            }
            Call::Delete(node) => out.put_frame((xid, OpCode::Delete, path(node), ANY_VERSION)),
            Call::Watch => out.put_frame((xid, OpCode::GetData, path(0), true)),
            Call::AwaitNotification => {}
            Call::CreateRoot => out.put_frame((xid, OpCode::Create, (root, "", acl_and_mode))),
            Call::DeleteRoot => out.put_frame((xid, OpCode::Delete, root, ANY_VERSION)),
            Call::Sync => out.put_frame((xid, OpCode::Sync, root)),
            Call::Ping => out.put_frame((xid, OpCode::Ping)),
            Call::Close => out.put_frame((xid, OpCode::CloseSession)),
            Call::Connect => out.put_frame(ConnectRequest {
                last_zxid_seen: Zxid(0),
                timeout_ms: SESSION_TIMEOUT_MS,
                session: SessionId::NONE,
                password: &[0; 16],
                read_only: Some(false),
            }),
        }
    }

    /// Checks a reply. `last_write` is the zxid of the session's latest setData, which this updates.
    #[inline]
    pub fn check(
        &self,
        call: Call,
        header: ReplyHeader,
        mut body: Reader<'_>,
        last_write: &mut Zxid,
    ) -> Result<(), Fault> {
        if header.error != 0 {
            // After a failure, a create that was sent may never have happened.
            let already_gone = matches!(call, Call::Delete(_) | Call::DeleteRoot)
                && header.error == ErrorCode::NoNode as i32;
            return require(already_gone, || match ErrorCode::from_int(header.error) {
                Some(code) => format!("the reply is error {} ({code:?})", header.error),
                None => format!("the reply is error {}", header.error),
            });
        }
        match call {
            Call::Read(node) => self.check_read(node, body.get()?)?,
            Call::Watch => self.check_read(0, body.get()?)?,
            Call::AwaitNotification => {
                let (event, _state, path): (i32, i32, _) = body.get()?;
                require(event == EventType::DataChanged as i32, || MALFORMED.into())?;
                self.check_path(0, path)?;
            }
            Call::Write(_) => {
                let stat: Stat = body.get()?;
                let is_new = stat.mzxid > stat.czxid.max(*last_write) && stat.version != 0;
                let is_right = self.is_plausible(&stat) && is_new && stat.mzxid <= header.zxid;
                require(is_right, || wrong_stat(&stat))?;
                *last_write = stat.mzxid;
            }
            Call::Create(node) => self.check_path(node, body.get()?)?,
            Call::CreateRoot | Call::Sync => {
                require(body.get::<&str>()? == self.root, || OTHER_PATH.into())?;
            }
            Call::Delete(_) | Call::DeleteRoot | Call::Connect | Call::Ping | Call::Close => {}
        }
        require(body.remaining().is_empty(), || MALFORMED.into())
    }

    fn check_path(&self, node: u32, path: &[u8]) -> Result<(), Fault> {
        let child =
            path.strip_prefix(self.root.as_bytes()).and_then(|rest| rest.strip_prefix(b"/"));
        require(child == Some(&name(node)), || OTHER_PATH.into())
    }

    #[inline]
    fn check_read(&self, node: u32, (data, stat): (&[u8], Stat)) -> Result<(), Fault> {
        let (got, expected) = (data.len(), self.value_bytes());
        require(got == expected, || format!("the reply has {got} bytes of data, not {expected}"))?;
        let (tag, filler) = data.split_at(self.tag_bytes);
        let tag_matches = iter::zip(tag, node.to_le_bytes()).all(|(&got, byte)| got == byte);
        require(tag_matches && filler == self.filler, || OTHER_DATA.into())?;
        require(self.is_plausible(&stat), || wrong_stat(&stat))
    }

    /// Whether one of these nodes could have the stat.
    #[inline]
    fn is_plausible(&self, stat: &Stat) -> bool {
        usize::try_from(stat.data_length) == Ok(self.value_bytes())
            && stat.czxid <= stat.mzxid
            && stat.num_children == 0
            && stat.ephemeral_owner == SessionId::NONE
    }

    pub fn describe(&self, call: Call) -> String {
        let root = &self.root;
        match call {
            Call::Read(node) => format!("getData {root}/{node:08x}"),
            Call::Write(node) => format!("setData {root}/{node:08x}"),
            Call::Create(node) => format!("create {root}/{node:08x}"),
            Call::Delete(node) => format!("delete {root}/{node:08x}"),
            Call::Watch => self.describe(Call::Read(0)),
            Call::AwaitNotification => format!("the watch on {root}/{:08x}", 0),
            Call::CreateRoot => format!("create {root}"),
            Call::DeleteRoot => format!("delete {root}"),
            Call::Sync => format!("sync {root}"),
            Call::Connect => "handshake".into(),
            Call::Ping => "ping".into(),
            Call::Close => "closeSession".into(),
        }
    }
}

/// Fails unless a reply `is_right`. Only a failure pays for formatting its `reason`.
#[inline]
pub fn require(is_right: bool, reason: impl FnOnce() -> String) -> Result<(), Fault> {
    if is_right { Ok(()) } else { Err(Fault::WrongReply(reason())) }
}

fn wrong_stat(stat: &Stat) -> String {
    format!("the reply's stat cannot be right: {stat:?}")
}

impl From<Malformed> for Fault {
    fn from(_: Malformed) -> Self {
        MALFORMED.into()
    }
}

/// `{node:08x}`, without the cost of a formatter.
#[inline]
fn name(node: u32) -> [u8; NAME_BYTES] {
    [28, 24, 20, 16, 12, 8, 4, 0].map(|shift| b"0123456789abcdef"[(node >> shift) as usize & 0xf])
}

struct Path<'a>(&'a Nodes, u32);

impl Encode for Path<'_> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        let Self(nodes, node) = *self;
        out.framed(|out| {
            out.extend_from_slice(nodes.root.as_bytes());
            out.push(b'/');
            out.extend_from_slice(&name(node));
        });
    }
}

struct Value<'a>(&'a Nodes, u32);

impl Encode for Value<'_> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        let Self(nodes, node) = *self;
        out.framed(|out| {
            out.extend_from_slice(&node.to_le_bytes()[..nodes.tag_bytes]);
            out.extend_from_slice(&nodes.filler);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a reply at zxid 9 to a session whose last write was 5.
    fn check(nodes: &Nodes, call: Call, error: i32, body: impl Encode) -> Result<(), String> {
        let mut bytes = Vec::new();
        bytes.put(body);
        let header = ReplyHeader { xid: 1, zxid: Zxid(9), error };
        nodes.check(call, header, Reader::new(&bytes), &mut Zxid(5)).map_err(|it| it.to_string())
    }

    fn stat(data_length: i32) -> Stat {
        Stat { czxid: Zxid(2), mzxid: Zxid(9), version: 1, data_length, ..Stat::default() }
    }

    #[test]
    fn a_read_returns_its_own_value_at_any_size() {
        for size in [0, 1, 4, 5, 100] {
            let nodes = Nodes::new(1, size);
            let reply = (Value(&nodes, 7), stat(size as i32));
            assert_eq!(check(&nodes, Call::Read(7), 0, &reply), Ok(()));
            assert_eq!(check(&nodes, Call::Read(8), 0, &reply).is_err(), size > 0);
        }
    }

    #[test]
    fn a_read_with_anything_else_is_wrong() {
        let (nodes, other_run) = (Nodes::new(1, 100), Nodes::new(2, 100));
        let (call, value) = (Call::Read(7), &Value(&nodes, 7));
        let too_short = "the reply has 2 bytes of data, not 100".into();
        assert_eq!(check(&nodes, call, 0, ("hi", stat(100))), Err(too_short));
        let foreign = Value(&other_run, 7);
        assert_eq!(check(&nodes, call, 0, (foreign, stat(100))), Err(OTHER_DATA.into()));
        assert_eq!(check(&nodes, call, 0, (value, stat(99))), Err(wrong_stat(&stat(99))));
        assert_eq!(check(&nodes, call, 0, value), Err(MALFORMED.into()));
        assert_eq!(check(&nodes, call, 0, (value, stat(100), 0)), Err(MALFORMED.into()));
    }

    #[test]
    fn a_write_returns_the_stat_of_a_new_transaction() {
        let (nodes, right) = (Nodes::new(1, 100), stat(100));
        assert_eq!(check(&nodes, Call::Write(7), 0, right), Ok(()));
        for wrong in [
            Stat { data_length: 99, ..right },
            Stat { version: 0, ..right },
            Stat { czxid: Zxid(9), ..right },
            Stat { mzxid: Zxid(5), ..right },
            Stat { mzxid: Zxid(10), ..right },
        ] {
            assert_eq!(check(&nodes, Call::Write(7), 0, wrong), Err(wrong_stat(&wrong)));
        }
    }

    #[test]
    fn a_create_returns_its_path() {
        let (nodes, call) = (Nodes::new(0xabc, 100), Call::Create(0x1234_abcd));
        assert_eq!(check(&nodes, call, 0, "/paddock-bench-000000000abc/1234abcd"), Ok(()));
        assert_eq!(check(&nodes, call, 0, Path(&nodes, 1)), Err(OTHER_PATH.into()));
    }

    #[test]
    fn only_a_delete_may_find_no_node() {
        let nodes = Nodes::new(1, 100);
        assert_eq!(check(&nodes, Call::Delete(7), -101, ()), Ok(()));
        assert!(check(&nodes, Call::DeleteRoot, -111, ()).unwrap_err().contains("error -111"));
        assert!(check(&nodes, Call::Read(7), -101, ()).unwrap_err().contains("error -101"));
    }
}
