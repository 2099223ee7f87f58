//! The nodes that hold a quota, and the text in them.

use std::fmt;

pub const ROOT: &str = "/zookeeper/quota";
pub const LIMITS: &str = "zookeeper_limits";
pub const STATS: &str = "zookeeper_stats";

/// The path of the node called `name` for a quota on `path`.
pub fn node(path: &str, name: &str) -> String {
    format!("{ROOT}{path}/{name}")
}

/// The numbers in a quota's node, ZooKeeper's `StatsTrack`: a subtree's nodes and bytes of data.
/// In `zookeeper_limits` they are its limits. In `zookeeper_stats` the first two are its usage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    pub count: Option<i64>,
    pub bytes: Option<i64>,
    pub hard_count: Option<i64>,
    pub hard_bytes: Option<i64>,
}

impl Figures {
    /// A value that is missing, negative or no number is `None`, and sets no limit.
    pub fn parse(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text);
        let figure = |name| {
            let mut pairs = text.split([',', ';']).filter_map(|pair| pair.split_once('='));
            let (_, value) = pairs.find(|(key, _)| key.trim() == name)?;
            // A stray `=` may follow the value: see `as_limits`.
            value.split('=').next()?.trim().parse().ok().filter(|&value| value >= 0)
        };
        let (hard_count, hard_bytes) = (figure("countHardLimit"), figure("byteHardLimit"));
        Self { count: figure("count"), bytes: figure("bytes"), hard_count, hard_bytes }
    }

    /// The text of `zookeeper_limits`. The stray `=` lets ZooKeeper before 3.7 read the soft
    /// limits.
    #[cfg(any(test, feature = "shell"))]
    pub fn as_limits(self) -> String {
        let [count, bytes] = [self.hard_count, self.hard_bytes].map(|limit| limit.unwrap_or(-1));
        format!("{self}=;byteHardLimit={bytes};countHardLimit={count}")
    }
}

/// The text of `zookeeper_stats`.
impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "count={},bytes={}", self.count.unwrap_or(-1), self.bytes.unwrap_or(-1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_read_as_any_release_writes_them() {
        let text = "count=-1,bytes=10=;byteHardLimit=-1;countHardLimit=2";
        let limits = Figures { bytes: Some(10), hard_count: Some(2), ..Figures::default() };
        assert_eq!((Figures::parse(text.as_bytes()), limits.as_limits()), (limits, text.into()));
        assert_eq!(Figures::parse(b"count=3,bytes=-1").count, Some(3));
        assert_eq!(Figures::parse(b"count,=,bytes=\xff;;"), Figures::default());
    }
}
